#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/replay/bindings.hpp>
#include <paddock/detail/models/replay/comparison.hpp>
#include <paddock/detail/models/replay/difference.hpp>
#include <paddock/detail/models/replay/recording.hpp>
#include <paddock/detail/models/replay/request_parts.hpp>
#include <paddock/detail/models/replay/scrubber.hpp>
#include <paddock/models/replay_error.hpp>
#include <paddock/models/replay_options.hpp>

namespace paddock::detail::replay {

inline bool is_cancelled(const Outcome& outcome) {
  const auto* failure = std::get_if<Failure>(&outcome);
  return failure != nullptr && failure->type == Failure::Type::cancelled;
}

/// Finds the exchange for each request. It is for one thread at a time.
class Player {
 public:
  Player(const std::filesystem::path& file, const ReplayOptions& options)
      : name_(concat({"the recording '", printable(file.native()), "'"})),
        recording_(RecordingReader(file).read()),
        scrubber_(options),
        comparer_(options, recording_.parts) {
    for (const Part& part : std::exchange(recording_.parts, {})) recorded_.push_back(comparer_.prepare(part));
    for (std::size_t i = 0; i < recording_.exchanges.size(); ++i) {
      unused_[recording_.exchanges[i].request_size].insert(i);
    }
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const ModelTraits& traits() const { return recording_.traits; }

  /// Uses up the exchange that matches, and returns its outcome with the present values in it.
  Outcome play(const ModelRequest& request) {
    scrubber_.observe(request);
    const Parts actual = cache_.split(request, scrubber_, [&](const Part& part) {
      return std::make_shared<const ComparablePart>(comparer_.prepare(part, bindings_.to_recorded()));
    });
    const auto found = best_match(actual);
    if (!found) {
      mismatches_.emplace_back(explain(actual), request.stop);
      throw ReplayMismatchError(mismatches_.back().first);
    }
    unused_[actual.size()].erase(*found);
    const Exchange& exchange = recording_.exchanges[*found];
    if (exchange.traits) recording_.traits = *exchange.traits;
    bind_values(exchange.request(), actual);
    return with_present_values(exchange.outcome);
  }

  /// The exchanges that a replay has yet to use, in order. Whether a cancelled request is made at all is a matter of
  /// timing, so those are left out.
  [[nodiscard]] std::vector<std::size_t> awaited() const {
    std::vector<std::size_t> indexes = all_unused();
    std::erase_if(indexes, [&](std::size_t index) { return is_cancelled(recording_.exchanges[index].outcome); });
    return indexes;
  }

  void check_all_used() const {
    for (const auto& [error, stop] : mismatches_) {
      // A guardrail may have stopped the recorded run before it made the request.
      if (!stop.stop_requested()) throw ReplayMismatchError(error);
    }
    const auto left = awaited();
    if (left.empty()) return;
    const auto request = recording_.exchanges[left.front()].request();
    const std::string last = outline(request.empty() ? nullptr : &recorded_[request.back()]);
    throw ReplayMismatchError(concat({name_, " has ", std::to_string(left.size()),
                                      left.size() == 1 ? " unused exchange" : " unused exchanges", " of ",
                                      std::to_string(recording_.exchanges.size()), ". The first is exchange ",
                                      std::to_string(left.front() + 1), ", whose request ends with ", last}),
                              {left.front() + 1, "the whole request", last, "no request"});
  }

 private:
  using Parts = std::vector<std::shared_ptr<const ComparablePart>>;

  [[nodiscard]] std::vector<std::size_t> all_unused() const {
    std::vector<std::size_t> indexes;
    for (const auto& [size, group] : unused_) indexes.insert(indexes.end(), group.begin(), group.end());
    std::ranges::sort(indexes);
    return indexes;
  }

  /// Of the exchanges that match, it takes the one with the most identical parts, and then the earliest. So runs that
  /// differ only in a date or an id get their own replies, in any order.
  std::optional<std::size_t> best_match(const Parts& actual) {
    std::optional<std::size_t> best;
    std::size_t fewest_changes = actual.size() + 1;
    for (const std::size_t index : unused_[actual.size()]) {
      const auto request = recording_.exchanges[index].request();
      std::size_t changes = 0;
      // Requests differ most at their ends.
      for (std::size_t i = actual.size(); i-- > 0 && changes < fewest_changes;) {
        const ComparablePart& part = recorded_[request[i]];
        if (part.kind == actual[i]->kind && part.exact.view() == actual[i]->exact.view()) continue;
        changes = comparer_.matches(part, *actual[i]) ? changes + 1 : fewest_changes;
      }
      if (changes >= fewest_changes) continue;
      best = index;
      fewest_changes = changes;
      if (changes == 0) break;
    }
    return best;
  }

  /// A request that only extends the last one has nothing new to bind in the parts that they share.
  void bind_values(std::span<const PartIndex> request, const Parts& actual) {
    const bool extends = std::ranges::mismatch(last_actual_, actual).in1 == last_actual_.end() &&
                         std::ranges::mismatch(last_request_, request).in1 == last_request_.end();
    for (std::size_t i = extends ? last_request_.size() : 0; i < request.size(); ++i) {
      const std::vector<Field>& fields = recorded_[request[i]].fields;
      for (std::size_t f = 0; f < fields.size(); ++f) {
        if (fields[f].name.ends_with("id")) continue;  // the ids of calls come from the recording
        bindings_.bind(fields[f].normal.values, actual[i]->fields[f].normal.values);
      }
    }
    last_request_ = request;
    last_actual_ = actual;
  }

  /// How many parts match, from the start.
  std::size_t matching_parts(std::span<const PartIndex> request, const Parts& actual) {
    std::size_t count = 0;
    while (count < std::min(request.size(), actual.size()) &&
           comparer_.matches(recorded_[request[count]], *actual[count])) {
      ++count;
    }
    return count;
  }

  ReplayMismatchError explain(const Parts& actual) {
    constexpr std::string_view remedy = "\nIf the change is intended, record the file again.";
    std::optional<std::size_t> closest;
    std::size_t same = 0;
    for (const std::size_t index : all_unused()) {
      const std::size_t count = matching_parts(recording_.exchanges[index].request(), actual);
      if (closest && count <= same) continue;
      closest = index;
      same = count;
    }
    if (!closest) {
      const std::string last = outline(actual.back().get());
      return {concat({name_, " has no exchange left: all ", std::to_string(recording_.exchanges.size()),
                      " are used. This request ends with ", last, remedy}),
              {0, "the whole request", "no request", last}};
    }
    const auto request = recording_.exchanges[*closest].request();
    const auto items = std::ranges::count(std::span(actual).first(same), Part::Kind::item, &ComparablePart::kind);
    ReplayDifference difference =
        difference_between(same < request.size() ? &recorded_[request[same]] : nullptr,
                           same < actual.size() ? actual[same].get() : nullptr, static_cast<std::size_t>(items) + 1);
    difference.exchange = *closest + 1;
    const std::string message =
        concat({"the request differs from exchange ", std::to_string(difference.exchange), " of ", name_, ", in ",
                difference.part, ":\n  expected: ", difference.expected, "\n  actual:   ", difference.actual, remedy});
    return {message, std::move(difference)};
  }

  [[nodiscard]] Outcome with_present_values(Outcome outcome) const {
    if (auto* failure = std::get_if<Failure>(&outcome)) {
      failure->message = scrubber_.restore(failure->message, false);
      return outcome;
    }
    auto& reply = std::get<ModelResponse>(outcome);
    for (Item& item : reply.items) {
      const bool is_call = item.as<ToolCall>() != nullptr;
      item = Item::from_json(changed_item(item, [&](std::string_view key, const std::string& text) {
        const bool is_words = key == "arguments" || key == "input" || key == "text" || key == "content";
        return scrubber_.restore(is_words ? bindings_.to_present(text, is_call) : text, key == "arguments");
      }));
    }
    reply.model = scrubber_.restore(reply.model, false);
    return outcome;
  }

  std::string name_;
  Recording recording_;
  Scrubber scrubber_;
  Comparer comparer_;
  std::vector<ComparablePart> recorded_;
  std::map<std::size_t, std::set<std::size_t>> unused_;  // the indexes of exchanges, by the size of their requests

  PartCache<std::shared_ptr<const ComparablePart>> cache_;
  Bindings bindings_;
  std::span<const PartIndex> last_request_;
  Parts last_actual_;
  std::vector<std::pair<ReplayMismatchError, std::stop_token>> mismatches_;
};

}  // namespace paddock::detail::replay
