#pragma once

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <paddock/core/error.hpp>
#include <paddock/core/name.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/platform/files.hpp>

namespace paddock::detail {

/// Throws a StoreError for `errno`.
[[noreturn]] inline void throw_store_errno(std::string_view verb, const std::filesystem::path& file) {
  const std::string reason = std::generic_category().message(errno);
  throw StoreError(concat({"cannot ", verb, " '", printable(file.native()), "': ", reason}));
}

/// Records the number of entries in each run's journal outside the database, to detect a database that was emptied or
/// replaced by an older copy. A count is written after its entry and is not synced, so it may be too low but is never
/// too high. A failed write only leaves it too low.
class KnownRuns {
 public:
  /// Returns the number of a run's entries in the database.
  using Counter = std::function<std::uint64_t(std::string_view run_id)>;

  /// One run's file. If its name holds the run's id, its size is the count, so that it takes no block of the disk.
  /// Otherwise it holds the count, a line feed and the id.
  class CountFile {
   public:
    CountFile(std::filesystem::path file, std::string_view run_id, std::uint64_t entries)
        : path_(std::move(file)), id_(run_id), entries_(entries) {}

    void count_entry() {
      ++entries_;
      write(Open::write);
    }

   private:
    friend class KnownRuns;

    void write(Open flags) {
      if (!file_) file_ = os::open(path_, Open::create | flags);
      if (!file_) return;
      const bool is_written =
          id_in_name(path_).empty()
              ? static_cast<bool>(os::write_at(file_, concat({std::to_string(entries_), "\n", id_}), 0))
              : os::resize(file_, entries_);
      if (!is_written) file_ = Fd();
    }

    std::filesystem::path path_;
    std::string id_;
    std::uint64_t entries_;
    Fd file_;
  };

  explicit KnownRuns(std::filesystem::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] bool exists() const { return os::exists(folder_); }
  void make_folder() const { os::make_folder(folder_, perms::owner_all); }

  /// Does nothing if the run is known.
  void add(std::string_view run_id, std::uint64_t entries) const {
    if (entries > 0) CountFile(file_of(run_id), run_id, entries).write(Open::write | Open::exclusive);
  }

  /// Opens a run's count for its owner. If entries have been lost, the loss stays on record while the run continues.
  [[nodiscard]] CountFile open(std::string_view run_id, std::uint64_t entries) const {
    const auto file = file_of(run_id);
    if (read(file).entries > entries && std::rename(file.c_str(), concat({file.native(), lost_suffix}).c_str()) != 0) {
      throw_store_errno("use", file);
    }
    return {file, run_id, entries};
  }

  void remove(std::string_view run_id) const {
    for (const auto& file : {text_file_of(run_id), sparse_file_of(run_id)}) {
      unlink(file);
      unlink(concat({file.native(), lost_suffix}));
    }
  }

  /// Records the loss of runs of which only snapshots remain. If the file cannot be written, this object remembers it.
  void note_unnamed_loss(std::string_view newest_snapshot) {
    make_folder();
    const Fd file = os::open(unnamed_file(), Open::write | Open::create);
    has_unrecorded_loss_ = !file;
    if (file) write_all(file, newest_snapshot);
  }

  /// The snapshot that `note_unnamed_loss` was given. Empty if there is no such loss.
  [[nodiscard]] std::string unnamed_loss() const { return os::read_file(unnamed_file()); }

  void clear_unnamed_loss() const { unlink(unnamed_file()); }

  [[nodiscard]] std::vector<std::string> lost(const Counter& count) const {
    std::set<std::string> ids;
    if (has_unrecorded_loss_) ids.emplace(unnamed);
    for (const auto& [file, record] : lost_records(count)) ids.emplace(record.id.empty() ? unnamed : record.id);
    return {ids.begin(), ids.end()};
  }

  void forget_lost(const Counter& count) {
    for (const auto& [file, record] : lost_records(count)) {
      unlink(file);
      if (!record.id.empty()) add(record.id, count(record.id));
    }
    has_unrecorded_loss_ = false;
  }

 private:
  static constexpr std::size_t digits = 32;
  static constexpr std::string_view lost_suffix = ".lost";
  static constexpr std::string_view unnamed = "(unknown)";

  struct Record {
    std::uint64_t entries = 0;
    std::string id{};
  };

  static void unlink(const std::filesystem::path& file) {
    if (!os::unlink(file) && errno != ENOENT) throw_store_errno("use", file);
  }

  /// A file that is missing, or that a full disk or a power cut has left empty, gives a count of zero.
  static Record read(const std::filesystem::path& file) {
    const Fd opened = os::open(file);
    if (!opened && errno != ENOENT) throw_store_errno("use", file);
    const std::string text = opened ? read_all(opened) : "";
    if (std::string id = id_in_name(file); !id.empty()) {
      return {text.find_first_not_of('\0') == std::string::npos ? text.size() : 0, std::move(id)};
    }
    const auto line = text.find('\n');
    if (line == std::string::npos) return {};
    Record record{.id = text.substr(line + 1)};
    std::from_chars(text.data(), text.data() + line, record.entries);
    return record;
  }

  [[nodiscard]] std::filesystem::path unnamed_file() const { return folder_ / concat({"unnamed", lost_suffix}); }

  [[nodiscard]] std::filesystem::path text_file_of(std::string_view run_id) const {
    return folder_ / sha256(run_id).hex().substr(0, digits);
  }

  /// Returns the text file if the id cannot be part of a name.
  [[nodiscard]] std::filesystem::path sparse_file_of(std::string_view run_id) const {
    constexpr std::size_t longest_id = 128;
    const auto is_plain = [](char c) { return is_word_char(c) || c == '-'; };
    const bool fits = !run_id.empty() && run_id.size() <= longest_id && std::ranges::all_of(run_id, is_plain);
    return fits ? text_file_of(run_id).concat(concat({"-", run_id})) : text_file_of(run_id);
  }

  /// A run that began with a text file keeps it.
  [[nodiscard]] std::filesystem::path file_of(std::string_view run_id) const {
    auto text_file = text_file_of(run_id);
    return os::exists(text_file) ? std::move(text_file) : sparse_file_of(run_id);
  }

  static std::string id_in_name(const std::filesystem::path& file) {
    const std::string name = file.stem();
    return name.size() > digits && name[digits] == '-' ? name.substr(digits + 1) : std::string();
  }

  [[nodiscard]] std::vector<std::pair<std::filesystem::path, Record>> lost_records(const Counter& count) const {
    std::vector<std::pair<std::filesystem::path, Record>> found;
    const Fd folder = os::open(folder_, Open::directory);
    if (!folder && errno == ENOENT) return found;
    const auto check = [&](std::string_view name) {
      const auto file = folder_ / name;
      Record record = read(file);
      // A run that is being removed loses its file before its entries.
      if (name.ends_with(lost_suffix) || (record.entries > count(record.id) && read(file).entries >= record.entries)) {
        found.emplace_back(file, std::move(record));
      }
    };
    if (!folder || !for_each_name(folder, check)) throw_store_errno("use", folder_);
    return found;
  }

  std::filesystem::path folder_;
  std::atomic<bool> has_unrecorded_loss_ = false;
};

}  // namespace paddock::detail
