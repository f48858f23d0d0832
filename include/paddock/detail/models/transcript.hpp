#pragma once

// History for servers that cannot take `History::wire()` as it is.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/call_ids.hpp>
#include <paddock/detail/models/quirks.hpp>

namespace paddock::detail {

/// Who an item is from. By default, a group is a sequence of consecutive items from one speaker.
enum class Speaker : std::uint8_t { caller, model, tool };

inline Speaker speaker_of(const Item& item) {
  if (item.as<ToolResult>() != nullptr) return Speaker::tool;
  return is_model_output(item) ? Speaker::model : Speaker::caller;
}

/// Whether two neighbouring items are in one group.
using Grouping = bool (*)(const Item& first, const Item& second);

inline bool has_same_speaker(const Item& first, const Item& second) { return speaker_of(first) == speaker_of(second); }

/// Starts the next element of a JSON list whose brackets are written elsewhere.
inline std::string& next_element(std::string& list) { return list.append(list.empty() ? "" : ","); }

inline const ToolDefinition* find_tool_definition(const ModelRequest& request, std::string_view name) {
  const auto found = std::ranges::find(request.tools, name, &ToolDefinition::name);
  return found != request.tools.end() ? *found : nullptr;
}

/// The system and developer messages that begin `items`, for a format that has a field for them. Moving later ones
/// there would change the prefix that the server has cached.
inline std::span<const Item> leading_instructions(std::span<const Item> items) {
  const auto is_instruction = [](const Item& item) {
    const auto* message = item.as<Message>();
    return message != nullptr && (message->role == Role::system || message->role == Role::developer) &&
           message->attachments.empty();
  };
  return {items.begin(), std::ranges::find_if_not(items, is_instruction)};
}

/// A call that has been written, for a format in which its result must follow at once.
struct WrittenCall {
  const ToolCall* call;
  std::string id;  ///< As the server knows it.
  const ToolResult* result = nullptr;
};

/// Gives each call its result. Returns the messages, and the results that answer none of the calls. Approvals are left
/// out.
inline std::vector<const Item*> match_results(std::span<WrittenCall> calls, std::span<const Item> items) {
  std::size_t in_order = 0;  // Usually all are.
  for (; in_order < std::min(items.size(), calls.size()); ++in_order) {
    const auto* result = items[in_order].as<ToolResult>();
    if (result == nullptr || result->form == CallForm::approval || result->call_id != calls[in_order].call->id) break;
    calls[in_order].result = result;
  }
  std::multimap<std::string_view, WrittenCall*> waiting;
  for (WrittenCall& written : calls.subspan(in_order)) waiting.emplace(written.call->id, &written);
  std::vector<const Item*> others;
  for (const Item& item : items.subspan(in_order)) {
    const auto* result = item.as<ToolResult>();
    if (result != nullptr && result->form == CallForm::approval) continue;
    const auto found = result != nullptr ? waiting.lower_bound(result->call_id) : waiting.end();
    if (found == waiting.end() || found->first != result->call_id) {
      others.push_back(&item);
    } else {
      found->second->result = result;
      waiting.erase(found);
    }
  }
  return others;
}

/// The parser takes a null character for the end of the text.
inline bool is_json_object(std::string_view text) {
  return ascii::trim(text).starts_with('{') && text.find('\0') == std::string_view::npos && Json::accept(text);
}

inline Item adapt_call(const Item& item, const ToolCall& call, const ModelRequest& request, const Quirks& quirks) {
  const auto wrapped_as = [&](const std::string& parameter) {
    return Item(ToolCall{call.id, call.name, dump_json({{parameter, call.arguments}})}).with_extra(item.extra());
  };
  if (call.form == CallForm::function) {
    return !quirks.parses_arguments || is_json_object(call.arguments) ? item : wrapped_as("malformed_arguments");
  }
  if (!quirks.no_custom_tools || call.form == CallForm::approval) return item;
  const ToolDefinition* tool = find_tool_definition(request, call.name);
  const auto* text = tool != nullptr ? std::get_if<TextInput>(&tool->input) : nullptr;
  return wrapped_as(text != nullptr ? text->parameter : TextInput{}.parameter);
}

/// Attachments that a result may not carry are added to `moved`.
inline Item adapt_result(const Item& item, const ToolResult& result, const Quirks& quirks,
                         std::vector<Attachment>& moved) {
  const bool strips = !result.attachments.empty() && quirks.text_only_results;
  const CallForm form = quirks.no_custom_tools && result.form == CallForm::custom ? CallForm::function : result.form;
  if (!strips && form == result.form) return item;
  ToolResult adapted = result;
  adapted.form = form;
  if (!strips) return adapted;
  for (Attachment& attachment : std::exchange(adapted.attachments, {})) {
    adapted.text.append(adapted.text.empty() ? "" : "\n").append("[An attachment follows in the next message.]");
    moved.push_back(std::move(attachment));
  }
  return adapted;
}

/// Appends the elements for a group to a list.
using GroupWriter = void (*)(std::span<const Item> group, std::string& list);

/// Takes the place of a GroupWriter where what is written for a group depends on the groups before it.
class StatefulWriter {
 public:
  virtual ~StatefulWriter() = default;

  /// Returns to the state before the last group, which will be written again. Returns false if the text of the earlier
  /// groups does not suit `request`.
  virtual bool rewind(const ModelRequest& request) = 0;
  virtual void write(std::span<const Item> group, bool is_last, const ModelRequest& request, std::string& list) = 0;
};

using WriterFactory = std::unique_ptr<StatefulWriter> (*)(const Quirks& quirks);

/// A request's history, adapted to a server and serialised. A run calls its model from one thread, so each thread
/// caches its last transcript, and a turn writes only the groups that are new.
class Transcript {
 public:
  Transcript(const ModelRequest& request, const Quirks& quirks, GroupWriter write, Grouping joins = has_same_speaker)
      : cache_(std::exchange(thread_cache(), {})) {
    if (cache_.write != write || !extends_cache(request, quirks, joins)) cache_ = {.write = write, .quirks = quirks};
    append_new_groups(request, joins);
  }
  Transcript(const ModelRequest& request, const Quirks& quirks, WriterFactory make_writer, Grouping joins)
      : cache_(std::exchange(thread_cache(), {})) {
    if (cache_.make_writer != make_writer || !extends_cache(request, quirks, joins) ||
        !cache_.writer->rewind(request)) {
      cache_ = {.quirks = quirks, .make_writer = make_writer, .writer = make_writer(quirks)};
    }
    append_new_groups(request, joins);
  }
  ~Transcript() { thread_cache() = std::move(cache_); }
  Transcript(const Transcript&) = delete;
  Transcript& operator=(const Transcript&) = delete;

  [[nodiscard]] std::string_view text() const { return cache_.text; }
  /// What the factory made, for a transcript that was given one.
  [[nodiscard]] const StatefulWriter& writer() const { return *cache_.writer; }

 private:
  struct Cache {
    GroupWriter write = nullptr;
    Quirks quirks{};
    std::vector<Item> items{};  // those that the first `stable_bytes` of `text` stand for
    std::size_t stable_bytes = 0;
    std::string text{};
    WriterFactory make_writer = nullptr;
    std::unique_ptr<StatefulWriter> writer{};
    std::set<std::string> own_ids{};  // those that are not plain, and go back as they came
  };

  static Cache& thread_cache() {
    thread_local Cache cache;
    return cache;
  }

  [[nodiscard]] bool extends_cache(const ModelRequest& request, const Quirks& quirks, Grouping joins) const {
    const auto items = request.input.items();
    return cache_.quirks == quirks && cache_.items.size() < items.size() &&
           std::ranges::equal(cache_.items, items.first(cache_.items.size()), &Item::is) &&
           (cache_.items.empty() || !joins(cache_.items.back(), items[cache_.items.size()]));
  }

  void append_new_groups(const ModelRequest& request, Grouping joins) {
    const auto items = request.input.items();
    cache_.text.resize(cache_.stable_bytes);
    for (auto start = items.begin() + std::ssize(cache_.items); start != items.end();) {
      auto end = start + 1;
      while (end != items.end() && joins(*(end - 1), *end)) ++end;
      if (start != items.begin() && speaker_of(*(start - 1)) == Speaker::tool &&
          speaker_of(*start) == Speaker::caller) {
        acknowledge_results();
      }
      append({start, end}, end == items.end(), request);
      if (end != items.end()) {  // The last group may still grow.
        cache_.items.insert(cache_.items.end(), start, end);
        cache_.stable_bytes = cache_.text.size();
      }
      start = end;
    }
  }

  void append(std::span<const Item> group, bool is_last, const ModelRequest& request) {
    std::vector<Item> adapted;
    std::vector<Attachment> moved;
    for (const Item& item : group) {
      Item& added = adapted.emplace_back(item);
      if (const auto* call = item.as<ToolCall>()) added = adapt_call(item, *call, request, cache_.quirks);
      if (const auto* result = item.as<ToolResult>()) added = adapt_result(item, *result, cache_.quirks, moved);
      if (needs_other_id(item)) added = call_ids::with_substitute(added);
    }
    if (cache_.quirks.calls_come_last) {
      // In some formats the results are in the reply's group.
      const std::span reply(adapted.begin(), std::ranges::find_if_not(adapted, is_model_output));
      auto first_call = reply.begin();
      for (auto item = reply.begin(); item != reply.end(); ++item) {
        if (item->as<ToolCall>() == nullptr) std::rotate(first_call++, item, item + 1);
      }
    }
    if (!moved.empty()) {
      if (cache_.quirks.no_user_after_result && cache_.write != nullptr) {
        cache_.write(std::exchange(adapted, {}), cache_.text);
        acknowledge_results();
      }
      adapted.emplace_back(
          Message{.text = "The tools above returned these attachments.", .attachments = std::move(moved)});
    }
    if (cache_.writer) return cache_.writer->write(adapted, is_last, request, cache_.text);
    cache_.write(adapted, cache_.text);
  }

  bool needs_other_id(const Item& item) {
    const std::string* id = call_ids::of(item);
    if (id == nullptr) return false;
    if (cache_.quirks.short_call_ids) return !call_ids::is_short(*id);
    if (!cache_.quirks.plain_call_ids || call_ids::is_plain(*id)) return false;
    if (item.extra().contains(call_ids::own_id_key)) cache_.own_ids.insert(*id);
    return !cache_.own_ids.contains(*id);
  }

  /// Puts a reply between results and a user's message, for a server that insists on one.
  void acknowledge_results() {
    if (!cache_.quirks.no_user_after_result || cache_.write == nullptr) return;
    const Item reply = Message{.role = Role::assistant, .text = "I have the results."};
    cache_.write({&reply, 1}, cache_.text);
  }

  Cache cache_;
};

}  // namespace paddock::detail
