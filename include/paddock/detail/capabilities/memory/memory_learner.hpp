#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/capabilities/memory/memory_prompts.hpp>
#include <paddock/detail/capabilities/memory/memory_store.hpp>
#include <paddock/detail/capabilities/memory/rollout.hpp>
#include <paddock/detail/capabilities/tokens.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/schema/codec.hpp>

namespace paddock::detail {

struct MemoryExtract {
  std::string rollout_slug;
  std::string rollout_summary;
  std::string raw_memory;
};

struct MemoryRevision {
  struct Topic {
    std::string title;
    std::string text;
  };
  std::vector<Topic> topics;
  std::string summary;
};

/// Records the progress of learning. It is written after the files that it describes, so a crash only repeats work.
struct MemoryProgress {
  static constexpr int newest_version = 1;
  struct Conversation {
    std::string id;
    std::uint64_t bytes_read = 0;
    bool merged = false;
  };
  int version = newest_version;
  std::vector<Conversation> conversations;
};

/// Returns the value of a `name: value` line at the top of a note, which is a file in raw_memories/.
inline std::string_view note_header(std::string_view note, std::string_view name) {
  for (const auto line : lines::split(note)) {
    if (lines::trim(line).empty()) break;
    if (line.starts_with(concat({name, ":"}))) return lines::trim(line.substr(name.size() + 1));
  }
  return {};
}

/// Learns in two phases. The first extracts a note from each conversation. The second merges the notes into MEMORY.md
/// and the summary.
class MemoryLearner {
 public:
  using Ask = std::function<ModelResponse(const ModelRequest&)>;

  MemoryLearner(const MemoryStore& store, const MemorySpec& memory, Ask ask, std::stop_token stop)
      : store_(store),
        memory_(memory),
        ask_(std::move(ask)),
        stop_(std::move(stop)),
        redact_(strict_masker(store.sandbox().manifest())) {}

  /// Adds the number of conversations that the model has read to `read`, which stays valid if this throws.
  void learn(std::size_t& read) {
    const auto lock = store_.lock_learning(stop_);
    load_progress();
    const auto rollouts = store_.list(store_.layout().sessions);
    std::size_t tried = 0;
    // The newest go first, so that old rollouts that always fail cannot block the rest.
    for (auto file = rollouts.rbegin(); file != rollouts.rend() && failures_ < limits::learning_failures; ++file) {
      const std::string id = id_of(*file, ".jsonl");
      if (id.empty() || (progress_.contains(id) && progress_[id].bytes_read == file->size)) continue;
      if (++tried > limits::conversations_per_learning) {
        failure_ =
            concat({"one pass reads at most ", std::to_string(limits::conversations_per_learning), " conversations"});
        break;
      }
      record_failure_of(store_.rollout_path(id), [&] { read += extract(id) ? 1U : 0U; });
    }
    consolidate();
    prune(rollouts);
    if (!failure_.empty()) throw MemoryError(failure_);
  }

 private:
  /// Runs `work`. A failure is reported at the end, so that it does not stop the other conversations.
  void record_failure_of(std::string_view subject, const std::function<void()>& work) {
    try {
      work();
    } catch (const MemoryError& error) {
      failure_ = concat({subject, ": ", error.what()});
      ++failures_;
    }
  }

  static std::string id_of(const FileInfo& file, std::string_view suffix) {
    if (file.kind != FileKind::file || !file.name().ends_with(suffix)) return {};
    const auto id = file.name().substr(0, file.name().size() - suffix.size());
    return is_rollout_id(id) ? std::string(id) : std::string();
  }

  static std::string slug_of(std::string_view text) {
    std::string slug;
    for (const char c : text.substr(0, 80)) slug += is_word_char(c) ? ascii::lower(c) : '-';
    slug.erase(0, slug.find_first_not_of("-_"));
    return slug.empty() ? "notes" : slug;
  }

  [[nodiscard]] std::string note_path(std::string_view id) const {
    return store_.memory_path(concat({"raw_memories/", id, ".md"}));
  }

  /// Returns the ids of the conversations that have a note, oldest first.
  [[nodiscard]] std::vector<std::string> note_ids() const {
    const auto files = store_.list(store_.memory_path("raw_memories"));
    return files | ranges::views::transform([](const FileInfo& file) { return id_of(file, ".md"); }) |
           ranges::views::filter([](const std::string& id) { return !id.empty(); }) | ranges::to<std::vector>;
  }

  [[nodiscard]] Json read_json(std::string_view name) const {
    try {
      return parse_json(store_.read(store_.memory_path(name), limits::rollout_bytes));
    } catch (const JsonError&) {
      return {};  // Everything in these files can be computed again.
    }
  }

  void load_progress() {
    const Json saved = read_json("progress.json");
    if (const Json& found = member(saved, "version"); found.is_number() && found > MemoryProgress::newest_version) {
      throw MemoryError(concat({"this memory has version ", dump_json(found), ", from a newer version of paddock"}));
    }
    for (const Json& entry : member(saved, "conversations")) {
      const std::string id(string_member(entry, "id"));
      const Json& bytes = member(entry, "bytes_read");
      if (is_rollout_id(id) && bytes.is_number_unsigned()) progress_[id] = {id, bytes, member(entry, "merged") == true};
    }
    // A note written by the reference SDK counts as merged if that SDK's last selection lists it.
    const Json selection = read_json("phase_two_selection.json");
    std::set<std::string_view> selected;
    for (const Json& entry : member(selection, "selected")) selected.insert(string_member(entry, "rollout_id"));
    for (const auto& id : note_ids())
      progress_.try_emplace(id, MemoryProgress::Conversation{id, 0, selected.contains(id)});
  }

  void save_progress() const {
    const MemoryProgress saved{.conversations = progress_ | ranges::views::values | ranges::to<std::vector>};
    store_.write(store_.memory_path("progress.json"), paddock::encode(saved) + "\n");
  }

  /// Asks the model, and halves the input until it fits the context window. `input(n)` returns about n bytes at most.
  template <class Answer>
  Answer ask(std::string_view prompt, const std::function<std::string(std::size_t)>& input) {
    constexpr std::size_t min_bytes = 1024;
    const std::string instructions = concat({prompt, "\n\n", memory_.extra_prompt});
    for (std::size_t bytes = limits::memory_request_tokens * bytes_per_token;;) {
      throw_if_stopped(stop_);
      const std::string text = redact_(input(bytes));
      History history;
      history.push_back(Message{.text = text});
      try {
        const ModelResponse response = ask_({.input = history,
                                             .settings = memory_.settings,
                                             .instructions = instructions,
                                             .output_schema = schema<Answer>,
                                             .stop = stop_});
        if (response.stop_reason != StopReason::complete) throw MemoryError("the model's answer was cut short");
        return paddock::decode<Answer>(answer_text(response));
      } catch (const JsonError& error) {
        throw MemoryError(concat({"the model's answer does not fit: ", redact_(error.what())}));
      } catch (const NoAnswerError& error) {
        throw MemoryError(error.what());
      } catch (const ContextLengthError&) {
        bytes = std::min(bytes, text.size()) / 2;
        if (bytes < min_bytes) throw MemoryError("the model's context window is too small");
      } catch (const ModelServerError& error) {
        if (error.status() != 400 && error.status() != 413 && error.status() != 422) throw;
        throw MemoryError(error.what());  // The server rejects only this request, so others may succeed.
      }
    }
  }

  [[nodiscard]] std::string clean(const std::string& text) const {
    return abridge(redact_(std::string(lines::trim(text))), limits::memory_note_bytes);
  }

  /// Returns whether the model was called.
  bool extract(const std::string& id) {
    const std::string file = store_.read(store_.rollout_path(id), 2 * limits::rollout_bytes);
    const Rollout rollout(file);
    const std::string old_note = store_.read(note_path(id));
    const bool is_new = old_note.empty() || note_header(old_note, "updated_at") != rollout.updated_at;
    if (is_new) write_notes(id, rollout, old_note);
    progress_.try_emplace(id, MemoryProgress::Conversation{id, 0, true}).first->second.bytes_read = file.size();
    save_progress();
    return is_new;
  }

  void write_notes(const std::string& id, const Rollout& rollout, std::string_view old_note) {
    const auto answer = ask<MemoryExtract>(memory_prompts::extract, [&](std::size_t bytes) {
      return concat({"<record>\n", join_abridged(rollout.entries, bytes), "</record>"});
    });
    const std::string lessons = clean(answer.raw_memory);
    if (lessons.empty()) return;

    progress_[id].id = id;
    progress_[id].merged = false;
    save_progress();  // Otherwise a crash could leave a new note that counts as merged.
    const std::string summary_file =
        concat({"rollout_summaries/", id, "_", slug_of(redact_(answer.rollout_slug)), ".md"});
    const std::string source =
        concat({"rollout_id: ", id, "\nupdated_at: ", rollout.updated_at, "\nrollout_path: ", store_.rollout_path(id)});
    const std::string state = concat({"\nterminal_state: ", rollout.terminal_state, "\n\n"});
    const auto lock = store_.lock_files();  // A sandbox may be copying the rollout summaries.
    store_.write(store_.memory_path(summary_file), concat({source, state, clean(answer.rollout_summary), "\n"}));
    store_.write(note_path(id), concat({source, "\nrollout_summary_file: ", summary_file, state, lessons, "\n"}));
    if (note_header(old_note, "rollout_summary_file") != summary_file) remove_rollout_summary(id, old_note);
  }

  /// The note may come from the workspace and is untrusted, so the path in it is checked.
  void remove_rollout_summary(const std::string& id, std::string_view note) const {
    const auto summary_file = note_header(note, "rollout_summary_file");
    if (parent_path(summary_file) == "rollout_summaries" && base_name(summary_file).starts_with(id + "_")) {
      store_.remove(store_.memory_path(summary_file));
    }
  }

  /// Removes the files of the oldest conversations, once their lessons are in MEMORY.md.
  void prune(std::span<const FileInfo> rollouts) {
    const auto is_rollout = [](const FileInfo& file) { return !id_of(file, ".jsonl").empty(); };
    auto count = static_cast<std::size_t>(std::ranges::count_if(rollouts, is_rollout));
    if (count <= limits::conversations_kept) return;
    const auto lock = store_.lock_files();
    for (auto file = rollouts.begin(); file != rollouts.end() && count > limits::conversations_kept; ++file) {
      const std::string id = id_of(*file, ".jsonl");
      const auto now = progress_.contains(id) ? store_.stat(file->path) : std::nullopt;
      if (!now || !progress_[id].merged || progress_[id].bytes_read != now->size) continue;
      remove_rollout_summary(id, store_.read(note_path(id)));
      store_.remove(note_path(id));
      store_.remove(file->path);
      progress_.erase(id);
      --count;
    }
    save_progress();
  }

  void consolidate() {
    std::vector<std::string> notes = note_ids();
    std::vector<std::string> waiting;
    for (const auto& id : notes) {
      if (!progress_.try_emplace(id, MemoryProgress::Conversation{id}).first->second.merged) waiting.push_back(id);
    }
    if (waiting.empty()) return;
    failures_ = 0;
    for (std::span<const std::string> rest = waiting; !rest.empty() && failures_ < limits::learning_failures;) {
      // After a failure the notes are merged one at a time, to get past one that is always rejected.
      const auto batch = failures_ == 0 ? rest : rest.first(1);
      std::size_t done = batch.size() == 1 ? 1 : 0;
      record_failure_of(MemoryStore::index_file, [&] {
        done = merge_batch(batch);
        for (const auto& id : batch.first(done)) progress_[id].merged = true;
        save_progress();
      });
      rest = rest.subspan(done);
    }
    std::erase_if(notes, [&](const std::string& id) { return !progress_[id].merged; });
    write_selection(std::span(notes).last(std::min(notes.size(), limits::conversations_per_learning)));
  }

  /// Merges as many of the leading notes as fit in one request, and returns their number.
  std::size_t merge_batch(std::span<const std::string> ids) {
    const std::string index = store_.read(store_.memory_path(MemoryStore::index_file));
    const std::string summary = store_.read(store_.memory_path(MemoryStore::summary_file));
    MemoryTopics topics(index);
    std::set<std::string, std::less<>> unseen;
    std::size_t count = 0;
    const auto revision = ask<MemoryRevision>(memory_prompts::consolidate, [&](std::size_t bytes) {
      std::string notes;
      for (count = 0; count < ids.size(); ++count) {
        const std::string note = abridge(store_.read(note_path(ids[count])), bytes / 3);
        if (notes.size() + note.size() > bytes / 3 && count > 0) break;
        notes.append(note).push_back('\n');
      }
      std::string shown;
      std::string titles;
      unseen.clear();
      for (const auto& title : topics.titles()) {
        const std::string section = topics.section(title);
        if (shown.size() + section.size() > bytes / 3) unseen.insert(title);
        unseen.contains(title) ? titles += concat({"# ", title, "\n(text not shown)\n"}) : shown += section;
      }
      return concat({"<memory_md>\n", shown, abridge(titles, bytes / 9), "</memory_md>\n<summary>\n",
                     abridge(summary, bytes / 4), "\n</summary>\n<new_notes>\n", notes, "</new_notes>"});
    });
    if (lines::trim(revision.summary).empty()) throw MemoryError("the model gave an empty summary");

    for (const auto& topic : revision.topics) {
      std::string title = clean(topic.title);
      std::ranges::replace(title, '\n', ' ');
      title.erase(0, title.find_first_not_of("# "));
      // A topic is extended if its text was not shown, or if the answer repeats its title.
      const bool extend = !unseen.insert(title).second;
      topics.set(title, concat({extend ? topics.notes(title) : "", "\n", redact_(topic.text)}));
    }
    store_.merge_index(index, topics.text());
    store_.write(store_.memory_path(MemoryStore::summary_file), clean(revision.summary) + "\n");
    return count;
  }

  /// Writes the two files from which the reference SDK consolidates, so that it can use this memory too.
  void write_selection(std::span<const std::string> ids) const {
    std::string joined;
    Json selected = Json::array();
    for (const auto& id : ids) {
      const std::string note = abridge(store_.read(note_path(id)), 2 * limits::memory_note_bytes);
      joined.append(joined.empty() ? "" : "\n").append(note);
      Json& entry = selected.emplace_back();
      for (const auto* name : {"rollout_id", "updated_at", "rollout_path", "rollout_summary_file", "terminal_state"}) {
        entry[name] = note_header(note, name);
      }
    }
    store_.write(store_.memory_path("raw_memories.md"), joined);
    const Json selection{
        {"version", 1}, {"updated_at", iso_time(std::chrono::system_clock::now())}, {"selected", selected}};
    store_.write(store_.memory_path("phase_two_selection.json"), dump_json(selection) + "\n");
  }

  const MemoryStore& store_;
  const MemorySpec& memory_;
  Ask ask_;
  std::stop_token stop_;
  Masker redact_;
  std::map<std::string, MemoryProgress::Conversation> progress_;
  std::string failure_;
  std::size_t failures_ = 0;
};

}  // namespace paddock::detail
