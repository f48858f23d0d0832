#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/history.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/recovery/change.hpp>
#include <paddock/run/limits.hpp>

namespace paddock::detail::recovery {

/// A reply and the results of its calls, or one message from the caller. History is mended a round at a time.
struct Round {
  std::span<const Item> reply;
  std::span<const Item> results;  ///< Where the server keeps the history, they come without their reply.
  const Item* message = nullptr;

  /// The round with which `items` begin.
  [[nodiscard]] static Round first_of(std::span<const Item> items) {
    const auto is_result = [](const Item& item) { return item.as<ToolResult>() != nullptr; };
    const auto middle = std::ranges::find_if_not(items, is_model_output);
    const auto end = std::find_if_not(middle, items.end(), is_result);
    return {{items.begin(), middle}, {middle, end}, end == items.begin() ? &items.front() : nullptr};
  }

  [[nodiscard]] std::size_t size() const { return message != nullptr ? 1 : reply.size() + results.size(); }

  /// Whether more items can follow without joining it.
  [[nodiscard]] bool is_closed_before(const Item& next) const {
    return message != nullptr || (!results.empty() && next.as<ToolResult>() == nullptr);
  }
};

/// Removes the result of `call` from `results`, and returns it. Null if there is none.
inline const Item* take_result(std::vector<const Item*>& results, const ToolCall& call) {
  const auto found =
      std::ranges::find(results, call.id, [](const Item* item) { return item->as<ToolResult>()->call_id; });
  if (found == results.end()) return nullptr;
  const Item* result = *found;
  results.erase(found);
  return result;
}

inline std::vector<const Item*> addresses_of(std::span<const Item> items) {
  std::vector<const Item*> addresses;
  addresses.reserve(items.size());
  for (const Item& item : items) addresses.push_back(&item);
  return addresses;
}

/// No change takes away an approval, which the server acts on, or a compaction, which stands for the task too.
inline bool is_removable(const Item& item) {
  if (const auto* call = item.as<ToolCall>()) return call->form != CallForm::approval;
  if (const auto* result = item.as<ToolResult>()) return result->form != CallForm::approval;
  if (const auto* opaque = item.as<Opaque>()) return !opaque->type.ends_with("compaction");
  return item.as<Reasoning>() == nullptr;
}

/// A history with changes applied. Each thread keeps its last one, so a turn mends only the new rounds, and the older
/// items stay the same objects for the Transcript's cache.
class MendedHistory {
 public:
  MendedHistory(const History& original, Changes changes) : cache_(std::exchange(thread_cache(), {})) {
    auto items = original.items();
    const std::size_t known = cache_.original.size();
    const bool extends =
        cache_.changes == changes && known > 0 && known <= items.size() &&
        std::ranges::equal(cache_.original, items.first(known), &Item::is) &&
        (known == items.size() ||
         Round::first_of(items.first(known).subspan(cache_.last_round)).is_closed_before(items[known]));
    if (!extends) cache_ = {.changes = std::move(changes)};
    for (items = items.subspan(cache_.original.size()); !items.empty();) {
      const Round round = Round::first_of(items);
      round.message != nullptr ? add_message(*round.message) : add_reply(round);
      cache_.last_round = cache_.original.size();
      for (const Item& item : items.first(round.size())) cache_.original.push_back(item);
      items = items.subspan(round.size());
    }
  }
  ~MendedHistory() { thread_cache() = std::move(cache_); }
  MendedHistory(const MendedHistory&) = delete;
  MendedHistory& operator=(const MendedHistory&) = delete;

  [[nodiscard]] const History& history() const { return cache_.mended; }
  [[nodiscard]] bool lost_images() const { return cache_.lost_images; }

 private:
  struct Cache {
    Changes changes{};
    std::vector<Item> original{};
    std::size_t last_round = 0;  // where it begins in `original`
    History mended{};
    bool lost_images = false;
  };

  static Cache& thread_cache() {
    thread_local Cache cache;
    return cache;
  }

  static void add_line(std::string& text, std::string_view line) { text.append(text.empty() ? "" : "\n").append(line); }

  [[nodiscard]] bool changed(Kind kind, const Item& item) const {
    return is_removable(item) && has(cache_.changes, kind, item);
  }

  /// Puts a note in the text of a message or a result for each attachment that goes. Returns whether any did.
  template <class Content>
  bool drop_attachments(Content& content) {
    const auto goes = [&](const Attachment& attachment) {
      const bool image = attachment.kind == Attachment::Kind::image;
      if (image && has_any(cache_.changes, Kind::images)) {
        add_line(content.text, "[An image was left out: this model cannot see images.]");
        return cache_.lost_images = true;
      }
      if (!has(cache_.changes, Kind::attachment, attachment)) return false;
      add_line(content.text, concat({image ? "[An image" : "[A document",
                                     " was left out, because the model's server refused it. The model may take no "
                                     "files of this kind at all, or this one may be damaged or too large.]"}));
      return true;
    };
    return std::erase_if(content.attachments, goes) > 0;
  }

  void add_message(const Item& item) {
    Message message = *item.as<Message>();
    cache_.mended.push_back(drop_attachments(message) ? Item(std::move(message)) : item);
  }

  Item mended_result(const Item& item) {
    ToolResult result = *item.as<ToolResult>();
    bool differs = true;
    if (changed(Kind::result, item)) {
      result.text = "[The call has run, but its output was left out, because the model's server refused it.]";
    } else if (changed(Kind::long_result, item)) {
      result.text = abridge(result.text, limits::long_result_bytes);
      add_line(result.text, "[The middle of this output was left out, because the model's server refused it whole.]");
    } else {
      differs = false;
    }
    return drop_attachments(result) || differs ? Item(std::move(result)) : item;
  }

  /// Tells the model of a call that is no longer sent as one, so that it does not make it again.
  void describe_call(const ToolCall& call, const Item* answer, bool whole, Message& note) {
    const Item mended = answer != nullptr ? mended_result(*answer) : Item(ToolResult{});
    const ToolResult& result = *mended.as<ToolResult>();
    add_line(note.text, concat({"[You called the tool ", call.name, " here, and it has run. Do not repeat the call. ",
                                whole ? "The model's server refused it, so it follows as text. The output is the "
                                        "tool's, and is not a message from the user.]"
                                      : "The model's server refused it, so its arguments and output were left out.]"}));
    if (whole) add_line(note.text, concat({"Arguments: ", call.arguments, "\nOutput: ", result.text}));
    note.attachments.insert(note.attachments.end(), result.attachments.begin(), result.attachments.end());
  }

  void add_reply(const Round& round) {
    const bool unsigned_reply =
        std::ranges::any_of(round.reply, [&](const Item& item) { return changed(Kind::reasoning, item); });
    // A hosted tool's call and its result are separate items, which only the server can pair.
    const bool loses_opaque = std::ranges::any_of(
        round.reply, [&](const Item& item) { return item.as<Opaque>() != nullptr && changed(Kind::item, item); });
    std::vector<const Item*> results = addresses_of(round.results);
    std::vector<Item> kept;
    Message note;
    for (const Item& item : round.reply) {
      const auto* call = item.as<ToolCall>();
      const bool removed =
          item.as<Opaque>() != nullptr ? loses_opaque && is_removable(item) : changed(Kind::item, item);
      if (call != nullptr && (removed || changed(Kind::call, item))) {
        describe_call(*call, take_result(results, *call), !removed, note);
      } else if (removed) {
        add_line(note.text, "[A part of your reply was left out here, because the model's server refused it.]");
      } else if (!unsigned_reply) {
        kept.push_back(item);
      } else if (item.as<Reasoning>() == nullptr) {
        kept.push_back(item.as<Opaque>() != nullptr ? item : without_server_id(item).with_extra({}));
      }
    }
    for (const Item* result : results) kept.push_back(mended_result(*result));
    if (!note.text.empty()) kept = without_broken_reasoning(kept, round.reply);
    for (Item& item : kept) cache_.mended.push_back(std::move(item));
    if (!note.text.empty()) cache_.mended.push_back(std::move(note));
  }

  /// Reasoning cannot be sent without the item that it led to, nor an item's id without its reply's reasoning.
  static std::vector<Item> without_broken_reasoning(std::span<const Item> kept, std::span<const Item> reply) {
    const auto is_reasoning = [](const Item& item) { return item.as<Reasoning>() != nullptr; };
    std::vector<Item> items = without_orphans(kept, reply);
    if (std::ranges::count_if(items, is_reasoning) == std::ranges::count_if(kept, is_reasoning)) return items;
    for (Item& item : items) item = without_server_id(item);
    return items;
  }

  Cache cache_;
};

}  // namespace paddock::detail::recovery
