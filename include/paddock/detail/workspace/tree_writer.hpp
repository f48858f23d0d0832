#pragma once

#include <functional>
#include <span>
#include <string>

#include <paddock/detail/sandbox/session_class.hpp>
#include <paddock/detail/store/progress.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/sandbox/transfer.hpp>

namespace paddock::detail {

/// The target of `write_tree`.
struct TreeDestination {
  std::function<void(std::span<const NewEntry>)> write;
  std::string root;
  /// Whether `write` is cheap and may be called concurrently. If not, it is called only once.
  bool local = true;
};

/// Gives the bytes of the file at an index of the tree. Several threads may call it at once.
using FileStreamer = std::function<void(std::size_t index, const ByteSink&)>;

inline TreeDestination destination_in(const Session& session) {
  return {[&driver = session.driver()](std::span<const NewEntry> entries) { driver.write(entries); }, session.root(),
          session.driver().identity().host_path.has_value()};
}

inline void write_tree(const TreeDestination& destination, const Tree& tree, const FileStreamer& stream,
                       Progress::Step step, const TransferOptions& options) {
  using Kind = NewEntry::Kind;
  Progress totals{.step = step};
  for (const auto& entry : tree) {
    if (!entry.is_file() || entry.is_hard_link()) continue;
    ++totals.total_files;
    totals.total_bytes += entry.size;
  }
  ProgressReporter reporter(options, totals);
  const auto send = [&](std::size_t index, const ByteSink& sink) {
    stream(index, [&](std::string_view bytes) {
      reporter.advance(0, bytes.size());
      sink(bytes);
    });
    reporter.advance(1, 0);
  };

  const auto leaf_at = [&](std::size_t index) -> NewEntry {
    const TreeEntry& entry = tree[index];
    if (!entry.is_file()) {
      const std::string target = entry.rooted ? destination.root + entry.target : entry.target;
      return {.path = entry.path, .kind = Kind::symlink, .mtime_ns = entry.mtime_ns, .target = target};
    }
    return {.path = entry.path,
            .mode = entry.mode,
            .mtime_ns = entry.mtime_ns,
            .size = entry.size,
            .content = [&send, index](const ByteSink& sink) { send(index, sink); },
            .hole_bytes = entry.size - data_bytes(entry)};
  };
  std::vector<NewEntry> folders;
  std::vector<std::size_t> leaves;
  std::vector<NewEntry> hard_links;
  for (std::size_t index = 0; index < tree.size(); ++index) {
    const TreeEntry& entry = tree[index];
    if (entry.is_folder()) {
      folders.push_back({.path = entry.path, .kind = Kind::directory, .mode = entry.mode, .mtime_ns = entry.mtime_ns});
    } else if (entry.is_hard_link()) {
      hard_links.push_back({.path = entry.path, .kind = Kind::hard_link, .target = entry.target});
    } else {
      leaves.push_back(index);
    }
  }

  // `write` sets the modes and times of folders when it finishes, so the last call lists all folders.
  if (destination.local) {
    std::vector<NewEntry> writable = folders;
    for (auto& folder : writable) *folder.mode |= 0700U;
    destination.write(writable);
    parallel_for_batches(leaves.size(), file_threads(), [&](std::size_t begin, std::size_t end) {
      std::vector<NewEntry> batch;
      std::ranges::transform(std::span(leaves).subspan(begin, end - begin), std::back_inserter(batch), leaf_at);
      destination.write(batch);
    });
    leaves.clear();
  }
  std::vector<NewEntry> last = std::move(folders);
  std::ranges::transform(leaves, std::back_inserter(last), leaf_at);
  std::ranges::move(hard_links, std::back_inserter(last));
  if (!last.empty()) destination.write(last);
  reporter.finish();
}

/// Writes a tree whose content is in a store.
inline void restore_tree(const TreeDestination& destination, const Tree& tree, const Contents& contents,
                         const TransferOptions& options) {
  const auto stream = [&](std::size_t index, const ByteSink& sink) { stream_file(tree[index], contents, sink); };
  write_tree(destination, tree, stream, Progress::Step::restoring, options);
}

}  // namespace paddock::detail
