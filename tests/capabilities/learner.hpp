#pragma once

#include <set>
#include <string>
#include <string_view>

#include <paddock/paddock.hpp>

/// A scripted stand-in for a model's judgement: a lesson is any word that starts with "LESSON-".
namespace learner {

inline std::string lessons_in(std::string_view text) {
  std::set<std::string_view> found;
  for (auto at = text.find("LESSON-"); at != std::string_view::npos; at = text.find("LESSON-", at + 1)) {
    found.insert(text.substr(at, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789", at + 7) - at));
  }
  std::string list;
  for (const auto lesson : found) list.append("- ").append(lesson).append("\n");
  return list;
}

inline bool extracts(std::string_view schema) { return schema.find("rollout_slug") != std::string_view::npos; }
inline bool consolidates(std::string_view schema) { return schema.find("topics") != std::string_view::npos; }

inline paddock::script::Reply answer(std::string_view schema, std::string_view input) {
  using paddock::Json;
  using paddock::script::say;
  const std::string lessons = lessons_in(input);
  if (extracts(schema)) {
    return say(Json{{"rollout_slug", "../A Slug"}, {"rollout_summary", lessons}, {"raw_memory", lessons}}.dump());
  }
  if (!consolidates(schema)) return say("Done.");
  return say(
      Json{{"topics", Json::array({Json{{"title", "Lessons"}, {"text", lessons}}})}, {"summary", lessons}}.dump());
}

inline paddock::script::Reply reply(const paddock::ModelRequest& request) {
  return answer(request.output_schema, request.input.wire()).with_usage(10, 1);
}

inline paddock::ScriptedModel model() { return paddock::ScriptedModel(&reply); }

}  // namespace learner
