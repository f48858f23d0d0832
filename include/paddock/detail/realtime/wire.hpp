#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/detail/models/reply_reader.hpp>
#include <paddock/detail/models/request_body.hpp>
#include <paddock/realtime/options.hpp>
#include <paddock/schema/codec.hpp>

// Converts between paddock's types and the JSON of the Realtime API.
namespace paddock::detail::realtime {

inline Json format_field(AudioFormat format) {
  constexpr int pcm_rate = 24'000;
  if (format == AudioFormat::pcm16) return {{"type", "audio/pcm"}, {"rate", pcm_rate}};
  return {{"type", format == AudioFormat::pcmu ? "audio/pcmu" : "audio/pcma"}};
}

inline Json turn_detection_field(const TurnDetection& turns) {
  if (turns.by == TurnDetection::By::caller) return nullptr;
  const bool silence = turns.by == TurnDetection::By::silence;
  if (silence ? turns.eagerness.has_value()
              : turns.threshold || turns.prefix_padding_time || turns.silence_time || turns.idle_timeout) {
    throw UserError("eagerness applies only to turn detection by meaning, and the other settings only to silence");
  }
  Json field{{"type", silence ? "server_vad" : "semantic_vad"},
             {"create_response", turns.replies},
             {"interrupt_response", turns.interrupts}};
  if (turns.eagerness) field["eagerness"] = parse_json(paddock::encode(*turns.eagerness));
  if (turns.threshold) field["threshold"] = *turns.threshold;
  if (turns.prefix_padding_time) field["prefix_padding_ms"] = turns.prefix_padding_time->count();
  if (turns.silence_time) field["silence_duration_ms"] = turns.silence_time->count();
  if (turns.idle_timeout) field["idle_timeout_ms"] = turns.idle_timeout->count();
  return field;
}

/// Returns the session fields that never change.
inline Json session_fields(const RealtimeOptions& options) {
  Json input{{"format", format_field(options.input_format)}, {"turn_detection", turn_detection_field(options.turns)}};
  if (const Transcription& transcription = options.transcription; !transcription.model.empty()) {
    input["transcription"]["model"] = transcription.model;
    if (!transcription.language.empty()) input["transcription"]["language"] = transcription.language;
    if (!transcription.prompt.empty()) input["transcription"]["prompt"] = transcription.prompt;
  }
  if (options.noise_reduction != NoiseReduction::none) {
    input["noise_reduction"]["type"] = parse_json(paddock::encode(options.noise_reduction));
  }
  Json output{{"format", format_field(options.output_format)}};
  if (!options.voice.empty()) output["voice"] = options.voice;
  if (options.speed) output["speed"] = *options.speed;
  return {{"output_modalities", Json::array({options.text_only ? "text" : "audio"})},
          {"audio", {{"input", std::move(input)}, {"output", std::move(output)}}}};
}

inline Json tool_choice_field(const ToolChoice& choice) {
  using enum ToolChoice::Mode;
  if (choice.mode == named) return {{"type", "function"}, {"name", choice.name}};
  return choice.mode == none ? "none" : choice.mode == required ? "required" : "auto";
}

/// Returns the session fields that depend on the active agent.
inline Json agent_fields(const ModelRequest& request) {
  const ModelSettings& settings = request.settings;
  Json fields{{"instructions", request.instructions},
              {"tools", Json::array()},
              {"tool_choice", tool_choice_field(settings.tool_choice.value_or(ToolChoice()))},
              {"max_output_tokens", settings.max_output_tokens ? Json(*settings.max_output_tokens) : Json("inf")}};
  for (const ToolDefinition* tool : request.tools) {
    if (std::holds_alternative<HostedInput>(tool->input)) {
      throw UserError(concat({"a realtime agent cannot have the hosted tool '", tool->name, "'"}));
    }
    std::string declaration = R"({"type":"function",)";
    append_function_members(declaration, *tool);
    fields["tools"].emplace_back(parse_json(declaration + "}")).erase("strict");
  }
  if (settings.parallel_tool_calls) fields["parallel_tool_calls"] = *settings.parallel_tool_calls;
  if (settings.reasoning_effort) fields["reasoning"]["effort"] = wire_name(*settings.reasoning_effort);
  if (const Prompt* prompt = request.prompt) {
    fields["prompt"] = {{"id", prompt->id}, {"variables", prompt->variables}};
    if (prompt->version) fields["prompt"]["version"] = *prompt->version;
  }
  for (const auto& [name, value] : settings.extra_body) fields[name] = value;
  return fields;
}

inline bool is_inline_image(const Attachment& attachment) {
  return attachment.kind == Attachment::Kind::image && attachment.url.starts_with("data:");
}

inline Json wire_message(Role role, const std::string& text, const std::vector<Attachment>& attachments) {
  Json content = Json::array();
  if (!text.empty())
    content.push_back({{"type", role == Role::assistant ? "output_text" : "input_text"}, {"text", text}});
  for (const Attachment& image : attachments) {
    if (is_inline_image(image)) content.push_back({{"type", "input_image"}, {"image_url", image.url}});
  }
  return {{"type", "message"},
          {"role", role_name(role == Role::developer ? Role::system : role)},
          {"content", std::move(content)}};
}

/// Returns no items for a kind that sessions do not use, and two for a tool result with images. Throws UserError for a
/// message with a document.
inline std::vector<Json> wire_items(const Item& item) {
  std::vector<Json> items;
  if (const auto* message = item.as<Message>()) {
    const auto& attached = message->attachments;
    if (!std::ranges::all_of(attached, is_inline_image) || (message->role != Role::user && !attached.empty())) {
      throw UserError("a realtime session's only attachments are the user's images, made with Attachment::image");
    }
    if (!message->text.empty() || !attached.empty())
      items.push_back(wire_message(message->role, message->text, attached));
  } else if (const auto* call = item.as<ToolCall>()) {
    items.push_back(
        {{"type", "function_call"}, {"call_id", call->id}, {"name", call->name}, {"arguments", call->arguments}});
  } else if (const auto* result = item.as<ToolResult>()) {
    const bool whole = std::ranges::all_of(result->attachments, is_inline_image);
    items.push_back({{"type", "function_call_output"},
                     {"call_id", result->call_id},
                     {"output", concat({result->text, whole ? "" : "\n[An attachment cannot be shown here.]"})}});
    if (std::ranges::any_of(result->attachments, is_inline_image)) {
      items.push_back(wire_message(Role::user, {}, result->attachments));
    }
  }
  return items;
}

/// The text or transcript of a server's message.
inline std::string text_of(const Json& item) {
  std::string text;
  for (const Json& part : member(item, "content")) {
    text.append(string_member(part, "text")).append(string_member(part, "transcript"));
  }
  return text;
}

inline Usage usage_of(const Json& response) {
  const Json& usage = member(response, "usage");
  return {.requests = 1,
          .input_tokens = token_count(usage, "input_tokens"),
          .output_tokens = token_count(usage, "output_tokens"),
          .cached_tokens = token_count(member(usage, "input_token_details"), "cached_tokens")};
}

}  // namespace paddock::detail::realtime
