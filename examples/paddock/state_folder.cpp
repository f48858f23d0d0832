#include "state_folder.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <random>
#include <set>
#include <system_error>

#include <paddock/stores/local_runs.hpp>

namespace program {

namespace fs = std::filesystem;

namespace {

constexpr std::size_t run_id_digits = 12;
constexpr std::size_t shortest_snapshot_name = 6;

fs::path default_state_folder() {
  // The XDG specification says to ignore a relative path.
  if (const fs::path base = variable("XDG_STATE_HOME"); base.is_absolute()) return base / "paddock";
  if (const fs::path home = variable("HOME"); home.is_absolute()) return home / ".local/state/paddock";
  throw UsageError("neither XDG_STATE_HOME nor HOME is set, so give a folder for runs with --state");
}

void make_private_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder.parent_path(), error);
  if (!error && ::mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) error.assign(errno, std::generic_category());
  if (!error && !fs::is_directory(folder, error)) error = std::make_error_code(std::errc::not_a_directory);
  if (error) throw pd::StoreError("cannot keep state in " + in_quotes(folder.native()) + ": " + error.message());
}

fs::path without_links(const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(path, error);
  return ((error ? path : real) / "").parent_path();
}

std::string hexadecimal(std::uint64_t number, std::size_t digits) {
  std::string text(digits, '0');
  for (auto digit = text.rbegin(); digit != text.rend(); ++digit, number >>= 4U)
    *digit = "0123456789abcdef"[number & 15U];
  return text;
}

/// FNV-1a: unlike std::hash, it is the same in every build.
std::uint64_t lasting_hash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return hash;
}

}  // namespace

StateFolder::StateFolder(const std::optional<std::string>& given) : is_default_(!given) {
  if (given && given->empty()) throw UsageError("--state has an empty name");
  path_ = (fs::absolute(given ? fs::path(*given) : default_state_folder()) / "").parent_path();
}

fs::path StateFolder::memory_of(const fs::path& project) const {
  return path_ / "memory" / hexadecimal(lasting_hash(project.native()), 16);
}

bool StateFolder::is_reachable_from(const fs::path& host_path) const {
  const fs::path open = without_links(host_path);
  // A link on the way counts too, since it could be pointed elsewhere.
  for (fs::path step = path_; step.has_relative_path(); step = step.parent_path()) {
    std::error_code error;
    if (fs::is_symlink(step, error) && lies_in(without_links(step.parent_path()), open)) return true;
  }
  return std::ranges::any_of(parts, [&](const char* name) {
    const fs::path part = without_links(path_ / name);
    return lies_in(part, open) || lies_in(open, part);
  });
}

const std::shared_ptr<pd::RunStore>& StateFolder::store() {
  if (store_) return store_;
  make_private_folder(path_);
  for (const char* part : parts) {
    // A folder from before there was a cache must still open on a full disk.
    if (path_ / part == cache().folder) {
      ::mkdir(cache().folder.c_str(), S_IRWXU);
    } else {
      make_private_folder(path_ / part);
    }
  }
  return store_ = pd::local_run_store(path_ / "store");
}

std::string StateFolder::add_run(const Launch& flags) {
  store();
  std::random_device random;
  std::string id = hexadecimal(std::uniform_int_distribution<std::uint64_t>()(random), run_id_digits);
  make_private_folder(folder_of(id));
  flags.save(launch_file(id));
  return id;
}

std::vector<std::string> StateFolder::recorded_runs() const {
  std::vector<std::string> runs;
  std::error_code none_yet;
  for (const auto& entry : fs::directory_iterator(path_ / "runs", none_yet)) {
    if (!entry.path().has_extension()) runs.push_back(entry.path().filename());
  }
  return runs;
}

std::optional<Launch> StateFolder::readable_launch_of(const std::string& run) const {
  try {
    return launch_of(run);
  } catch (const pd::StoreError&) {
    return std::nullopt;
  }
}

std::string StateFolder::last_of(const std::vector<std::string>& newest_first) const {
  std::error_code deleted;
  const fs::path here = fs::current_path(deleted);
  if (deleted) return newest_first.front();
  const std::string* in_subfolder = nullptr;
  for (const std::string& run : newest_first) {
    const auto flags = readable_launch_of(run);
    // The newest record may be this folder's although it is damaged, and an older run must not stand in for it.
    if (!flags && run == newest_first.front()) return run;
    if (!flags) continue;
    const auto& project = flags->project();
    if (flags->began_in == here.native() || (project && lies_in(here, *project))) return run;
    const bool is_beneath = (project && lies_in(*project, here)) || lies_in(flags->began_in.value_or(""), here);
    if (is_beneath && in_subfolder == nullptr) in_subfolder = &run;
  }
  return in_subfolder != nullptr ? *in_subfolder : newest_first.front();
}

std::vector<std::string> StateFolder::runs_named(const std::string& name) {
  auto ids = store()->run_ids(pd::RunStore::all);
  if (name == "last" && !ids.empty()) return {last_of(ids)};
  std::erase_if(ids, [&](const std::string& id) { return name.empty() || !id.starts_with(name); });
  return ids;
}

std::string StateFolder::find_run(const std::string& name) {
  const auto ids = runs_named(name);
  if (ids.size() == 1) return ids.front();
  if (ids.empty()) {
    throw UsageError("there is no run " + in_quotes(name) + " in " + in_quotes(path_.native()) +
                     ". `paddock runs` lists them");
  }
  throw UsageError(counted(ids.size(), "run") + " start with " + in_quotes(name) + ", so give more of the id");
}

std::string StateFolder::find_snapshot(const std::string& name) {
  auto found = name.size() >= shortest_snapshot_name ? snapshots().list() : std::vector<pd::SnapshotInfo>();
  std::erase_if(found, [&](const pd::SnapshotInfo& info) { return !info.id.starts_with(name); });
  const auto runs = runs_named(name);
  if (found.size() + runs.size() > 1)
    throw UsageError(in_quotes(name) + " could mean several things, so give more of the id");
  if (!found.empty()) return found.front().id;
  if (!runs.empty()) return snapshot_of(store()->summary(runs.front()));
  throw UsageError("there is no snapshot or run " + in_quotes(name) + " in " + in_quotes(path_.native()) +
                   ". `paddock show RUN` names a run's snapshots");
}

std::string StateFolder::first_ancestor_of(const std::string& run) const {
  return readable_launch_of(run).value_or(Launch()).first_ancestor.value_or(run);
}

fs::path StateFolder::apply_record(const std::string& run) const {
  const std::string first = first_ancestor_of(run);
  std::error_code missing;
  const bool is_forgotten = !fs::exists(folder_of(first), missing) || fs::exists(inherited_record(first), missing);
  return is_forgotten ? inherited_record(first) : folder_of(first) / "undo";
}

std::string StateFolder::last_applied(const std::string& run) const {
  std::string snapshot;
  std::ifstream(folder_of(first_ancestor_of(run)) / "applied") >> snapshot;
  return snapshot;
}

void StateFolder::remove_files_of(const std::string& run) const {
  std::error_code missing;
  fs::rename(folder_of(run) / "undo", inherited_record(run), missing);
  fs::remove_all(folder_of(run));
}

void StateFolder::remove_unused_records() const {
  std::set<fs::path> unused;
  for (std::error_code none_yet; const auto& entry : fs::directory_iterator(path_ / "runs", none_yet)) {
    if (entry.path().extension() == ".undo") unused.insert(entry.path());
  }
  if (unused.empty()) return;
  for (const std::string& run : recorded_runs()) unused.erase(inherited_record(first_ancestor_of(run)));
  for (const fs::path& record : unused) fs::remove_all(record);
}

bool StateFolder::has_begun(const std::string& run) const {
  std::error_code missing;
  const auto trace_bytes = fs::file_size(trace_file(run), missing);
  return (!missing && trace_bytes > 0) || fs::exists(folder_of(run) / "undo", missing) ||
         fs::exists(folder_of(run) / "applied", missing);
}

std::vector<std::string> StateFolder::unknown_runs() {
  auto runs = recorded_runs();
  auto known = store()->run_ids(pd::RunStore::all);
  std::ranges::sort(known);
  std::erase_if(runs, [&](const std::string& run) {
    return run.size() != run_id_digits || store()->owned(run) || std::ranges::binary_search(known, run);
  });
  return runs;
}

// The folders of runs also tell of a loss that came before the store kept a count of its own.
std::vector<std::string> StateFolder::lost_runs() {
  auto lost = store()->lost_runs();
  for (const std::string& run : unknown_runs()) {
    if (has_begun(run) && std::ranges::count(lost, run) == 0) lost.push_back(run);
  }
  return lost;
}

void StateFolder::remove_stray_files(bool lost_too) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);  // so that none is just starting
  for (const std::string& run : unknown_runs()) {
    std::error_code missing;
    const auto written = fs::last_write_time(launch_file(run), missing);
    if (has_begun(run) ? lost_too : !missing && written < long_ago) remove_files_of(run);
  }
  remove_unused_records();
}

std::string snapshot_of(const pd::RunSummary& run) {
  if (run.snapshot_id.empty()) throw UsageError("the run " + run.id + " has no snapshot: its sandbox has not opened");
  return run.snapshot_id;
}

}  // namespace program
