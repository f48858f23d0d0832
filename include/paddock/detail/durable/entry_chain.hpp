#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/durable/run_blobs.hpp>
#include <paddock/detail/engine/saved.hpp>

namespace paddock::detail {

/// A durable run's journal. It consists of immutable entries, each of which names the entry that it builds on.
///
/// Every 16th entry builds on the one 16 before it, every 256th on the one 256 before, and so on. Reading a run of any
/// length thus takes a few dozen requests, and each item is stored a few times.
class EntryChain {
 public:
  explicit EntryChain(RunBlobs& blobs) : blobs_(blobs) {}

  /// Stores the first entry, and returns its name.
  static std::string begin(RunBlobs& blobs, const durable::Ticket& ticket, const RunData& run) {
    return blobs.add(kind, text_of({.ticket = ticket}, save_changes(run, {})));
  }

  [[nodiscard]] const durable::Ticket& ticket() const { return ticket_; }
  [[nodiscard]] std::string newest() const { return links_.empty() ? "" : links_.back().name; }

  /// Updates `run`, which must match the newest entry, to match the entry `name`. It reads only the entries in between.
  void move_to(const std::string& name, RunData& run) {
    if (name == newest()) return;
    std::vector<Entry> entries = read_back(name);
    if (!can_apply(entries, run)) {
      links_.clear();
      run = {};
      entries = read_back(name);
    }
    for (Entry& entry : std::views::reverse(entries)) {
      if (entry.header.ticket) ticket_ = std::move(*entry.header.ticket);
      apply_changes(run, entry.changes);
      link(std::move(entry.name), entry.header.number, run);
    }
    finish_changes(run);
  }

  [[nodiscard]] std::string changes(const RunData& run) const { return save_changes(run, links_.back().marks); }

  void append(const RunData& run) {
    const std::int64_t number = links_.back().number + 1;
    const Link& base = *std::ranges::find(links_, base_of(number), &Link::number);
    SavedMarks since = base.marks;
    if (&base != &links_.back()) since.reply.clear();  // The reader may hold any later turn.
    link(blobs_.add(kind, text_of({number, base.name}, save_changes(run, since))), number, run);
  }

 private:
  static constexpr std::string_view kind = "entry-";
  static constexpr std::int64_t radix = 16;

  struct Header {
    std::int64_t number = 0;
    std::string base{};
    std::optional<durable::Ticket> ticket{};
  };

  struct Entry {
    std::string name;
    Header header;
    std::string changes;
  };

  /// One of the entries on which the newest builds.
  struct Link {
    std::string name;
    std::int64_t number;
    SavedMarks marks;
  };

  static std::string text_of(const Header& header, std::string_view changes) {
    return concat({to_versioned(header), "\n", changes});
  }

  static std::int64_t base_of(std::int64_t number) {
    std::int64_t stride = 1;
    while (number != 0 && number / stride % radix == 0) stride *= radix;
    return number - stride;
  }

  void link(std::string name, std::int64_t number, const RunData& run) {
    std::erase_if(links_, [base = base_of(number)](const Link& old) { return old.number > base; });
    if (links_.empty() ? number != 0 : links_.back().number != base_of(number)) {
      throw UnreadableRunError("the entries of the run's journal do not agree");
    }
    links_.push_back({std::move(name), number, SavedMarks::of(run)});
  }

  /// Reads the entries from `name` back to one that is already known, or to the first.
  std::vector<Entry> read_back(std::string name) {
    std::vector<Entry> entries;
    while (!name.empty() && std::ranges::count(links_, name, &Link::name) == 0) {
      auto text = blobs_.find(kind, name);
      if (!text)
        throw DamagedStoreError(concat({blobs_.location(), " lacks the entry ", name, " of the run's journal"}));
      const std::size_t end = std::min(text->find('\n'), text->size());
      auto header = from_versioned<Header>(std::string_view(*text).substr(0, end), "an entry of the run's journal");
      if (header.number < 0) throw UnreadableRunError("an entry of the run's journal has a negative number");
      entries.push_back({std::exchange(name, header.base), std::move(header), std::move(text->erase(0, end + 1))});
    }
    return entries;
  }

  /// Returns whether `entries` can be applied to `run` without reading the journal again. The run may be ahead of their
  /// base entry, for example after an attempt that the engine did not accept. Applying them then truncates its lists
  /// and replaces the open turn, but it cannot undo a rewritten history.
  [[nodiscard]] bool can_apply(const std::vector<Entry>& entries, const RunData& run) const {
    if (links_.empty()) return true;
    if (entries.empty()) return false;
    const Header& first = entries.back().header;
    if (first.base == newest()) return true;
    const auto base = std::ranges::find(links_, first.base, &Link::name);
    return base != links_.end() && first.number % radix == 0 && base->marks.rewrites == run.at.rewrites;
  }

  RunBlobs& blobs_;
  durable::Ticket ticket_;
  std::vector<Link> links_;
};

}  // namespace paddock::detail
