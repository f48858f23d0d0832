#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <paddock/detail/workspace/git/git_subfolder.hpp>
#include <paddock/detail/workspace/git/withheld_objects.hpp>

namespace paddock::detail {

/// Plans the git folder that replaces a host repository's `.git` in a sandbox. The result is self-contained, whether
/// the host folder is a repository, a worktree, a submodule or a subfolder. It has no hooks, credentials or reflogs,
/// and only harmless settings.
class GitFolder {
 public:
  /// A host file or folder to copy. Later parts overwrite earlier ones.
  struct Part {
    std::string path{};  ///< In the git folder.
    std::filesystem::path source{};
  };

  /// Whether a file of the project is kept from the sandbox.
  using PathFilter = std::function<bool(std::string_view)>;

  /// It writes some of the parts in `scratch`, which does not exist yet. `omits` may be null. Throws GitError.
  GitFolder(HostRepository host, std::filesystem::path scratch, const PathFilter& omits, const WithheldPaths& withheld,
            const std::stop_token& stop)
      : host_(std::move(host)),
        scratch_(std::move(scratch)),
        reader_(host_.reader(stop)),
        settings_(read_git_settings(reader_)),
        state_(host_.state(stop)),
        revision_(host_.head(stop)) {
    const GitSettings format = format_settings(host_, stop);
    const Git git = make_scratch_repository(scratch_, host_, format, stop);
    const ProgramResult symbolic = reader_.attempt({"symbolic-ref", "--quiet", "HEAD"});
    if (!symbolic.ok && revision_.empty()) throw GitError("its HEAD does not point to a commit or a branch");
    const std::string branch = symbolic.line();
    GitRefs refs;
    WithheldObjects objects(host_, withheld, git, scratch_, stop);
    if (host_.is_subfolder()) {
      const std::string head = make_subfolder_history(git, scratch_, host_, stop);
      if (!head.empty()) refs = {{"HEAD", head}, {branch.empty() ? "HEAD" : branch, head}};
      objects.repack_subfolder(refs);
    } else {
      refs = host_refs();
      if (!objects.pack_repository(refs)) add_objects(host_.common_dir / "objects", 0);
      add_host_parts();
    }
    hide_unreliable_files(git, omits);
    write_refs(std::move(refs), branch);
    write_rules();
    write_config(format);
    for (const char* name : {"host-objects", "objects/info/alternates"}) std::filesystem::remove(scratch_ / name);
    parts_.push_back({".", scratch_});
  }

  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }

  /// The host's HEAD. Empty before the first commit.
  [[nodiscard]] const std::string& revision() const { return revision_; }

  /// The first tracked file that the sandbox lacks, though its history has it. Empty if there is none.
  [[nodiscard]] const std::string& omitted() const { return omitted_; }

 private:
  void add_part(std::string path, const std::filesystem::path& source) {
    if (auto real = real_path_or_empty(source); !real.empty()) parts_.push_back({std::move(path), std::move(real)});
  }

  /// Adds an object folder and its alternates, to the same depth as git follows them.
  void add_objects(const std::filesystem::path& objects, int depth) {
    for (std::error_code unlistable; const auto& entry : std::filesystem::directory_iterator(objects, unlistable)) {
      const std::string name = entry.path().filename();
      if (name == "pack" || (name.size() == 2 && is_commit_id(name, 2))) add_part("objects/" + name, entry.path());
    }
    const std::string alternates = depth < 5 ? read_small_file(objects / "info/alternates") : "";
    for (const auto line : split_records(alternates)) add_objects(objects / line, depth + 1);
  }

  /// Only what git needs is taken. Other programs keep keys and tokens in git folders.
  void add_host_parts() {
    for (const char* name : {"shallow", "rr-cache", "logs/refs/stash"}) add_part(name, host_.common_dir / name);
    for (const char* name :
         {"index", "info/sparse-checkout", "ORIG_HEAD", "MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "CHERRY_PICK_HEAD",
          "REVERT_HEAD", "REBASE_HEAD", "rebase-merge", "rebase-apply", "sequencer"}) {
      add_part(name, host_.git_dir / name);
    }
    for (const auto& entry : std::filesystem::directory_iterator(host_.git_dir)) {
      if (std::string name = entry.path().filename(); name.starts_with("sharedindex.")) add_part(name, entry.path());
    }
  }

  /// Git is asked for the refs, so the host's storage format does not matter.
  [[nodiscard]] GitRefs host_refs() const {
    const std::string listed = reader_.output({"for-each-ref", "--format=%(objectname) %(refname) %(symref)"});
    GitRefs refs;
    for (auto line : split_records(listed)) {
      const auto id = ascii::take_until(line, " ");
      const auto name = ascii::take_until(line, " ");
      if (line.empty()) refs.emplace(name, id);
      if (!line.empty()) write_small_file(scratch_ / normal_path(name), concat({"ref: ", line, "\n"}));
    }
    if (!revision_.empty()) refs["HEAD"] = revision_;
    return refs;
  }

  void write_refs(GitRefs refs, const std::string& branch) const {
    std::filesystem::remove(scratch_ / "refs/heads/main");
    std::filesystem::create_directories(scratch_ / "refs/heads");
    write_small_file(scratch_ / "HEAD", (branch.empty() ? ref_or_empty(refs, "HEAD") : "ref: " + branch) + '\n');
    GitRefs packed = refs;
    packed.erase("HEAD");
    write_small_file(scratch_ / "packed-refs", format_refs(packed));
    if (!host_.is_subfolder()) add_stashes(refs, read_small_file(host_.common_dir / "logs/refs/stash"));
    write_small_file(scratch_ / git_start_file, format_refs(refs));
    write_small_file(scratch_ / git_state_file, state_);
  }

  /// Marks omitted and filtered files as skip-worktree. Git would otherwise see the former as deleted and the latter as
  /// modified, since filters do not run in the sandbox. `git commit -a` would record that, and `git stash` would
  /// replace a file with its filtered form.
  void hide_unreliable_files(const Git& git, const PathFilter& omits) {
    const bool has_filters = std::ranges::any_of(settings_, [](const auto& one) { return one.section() == "filter"; });
    std::string hidden = has_filters ? reader_.attempt({"ls-files", "-z", ":(exclude,attr:!filter)"}).out : "";
    const std::string tracked = omits || host_.is_subfolder() ? reader_.output({"ls-files", "-v", "-z"}) : "";
    for (const auto entry : split_records(tracked, '\0')) {
      const auto path = entry.substr(2);
      const bool is_omitted = omits && omits(path);
      if (is_omitted && omitted_.empty()) omitted_ = path;
      // A subfolder's new index does not inherit the host's flags. `M` marks a file in conflict, which cannot be
      // flagged.
      const bool was_marked = host_.is_subfolder() && entry.front() != 'H';
      if ((is_omitted || was_marked) && entry.front() != 'M') hidden += concat({path, {"\0", 1}});
    }
    if (hidden.empty()) return;
    for (const Part& part : parts_) {
      if (part.path == "index" || part.path.starts_with("sharedindex.")) copy_file(part.source, scratch_ / part.path);
    }
    (void)git.attempt({"update-index", "--skip-worktree", "-z", "--stdin"}, {.text = hidden});
  }

  /// Reads the user's global ignore or attributes file. A repository's own setting is ignored, because it could name
  /// any of the user's files.
  [[nodiscard]] std::string users_rules(std::string_view key, std::string_view default_name) const {
    std::filesystem::path file = user_git_file(default_name);
    for (const GitSetting& setting : settings_) {
      if (setting.key == key && setting.is_users()) file = git_setting_path(setting.value, host_.top);
    }
    return read_small_file(file);
  }

  /// Collects the ignore rules, attributes and guides that apply to the project but are stored outside it. Rules of
  /// lower precedence come first.
  void write_rules() const {
    const auto own = [&](const std::filesystem::path& file) {
      const bool stays_beside = real_path_or_empty(file).parent_path() == real_path_or_empty(file.parent_path());
      return stays_beside ? read_small_file(file, limits::file_read_bytes) : std::string();
    };
    const std::string_view subpath = host_.subfolder;
    std::string ignore = rules_within(users_rules("core.excludesfile", "ignore"), subpath, false) +
                         rules_within(own(host_.common_dir / "info/exclude"), subpath, false);
    std::string attributes = rules_within(users_rules("core.attributesfile", "attributes"), subpath, true);
    int guides = 0;
    std::filesystem::path outer = host_.top;
    for (std::string_view rest = host_.is_subfolder() ? subpath : ""; !rest.empty();
         outer /= ascii::take_until(rest, "/")) {
      ignore += rules_within(own(outer / ".gitignore"), rest, false);
      attributes += rules_within(own(outer / ".gitattributes"), rest, true);
      if (const std::string guide = own(outer / "AGENTS.md"); !guide.empty()) {
        write_small_file(scratch_ / "paddock/guides" / (std::to_string(guides++) + ".md"), guide);
      }
    }
    write_small_file(scratch_ / "info/exclude", ignore);
    write_small_file(scratch_ / "paddock/attributes", attributes);
    write_small_file(scratch_ / "info/attributes",
                     rules_within(own(host_.common_dir / "info/attributes"), subpath, true));
  }

  void write_config(const GitSettings& format) const {
    GitSettings own;
    std::ranges::copy_if(settings_, std::back_inserter(own), [&](const GitSetting& setting) {
      const auto section = setting.section();
      const bool is_about_whole = section == "remote" || section == "submodule" || section == "branch" ||
                                  section == "extensions" || setting.key.starts_with("core.sparse");
      return is_harmless(setting) && setting.key != "core.bare" && !(is_about_whole && host_.is_subfolder());
    });
    own.insert(own.end(), format.begin(), format.end());
    // Repacking in the background would make the next checkpoint store the whole history again.
    own.insert(own.end(),
               {{"core.bare", "false"}, {"core.attributesfile", ".git/paddock/attributes"}, {"gc.auto", "0"}});
    write_small_file(scratch_ / "config", format_git_settings(own));
  }

  HostRepository host_;
  std::filesystem::path scratch_;
  Git reader_;
  GitSettings settings_;
  std::string state_;
  std::string revision_;
  std::string omitted_;
  std::vector<Part> parts_;
};

}  // namespace paddock::detail
