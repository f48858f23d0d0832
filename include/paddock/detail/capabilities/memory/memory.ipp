#pragma once

#include <paddock/capabilities/memory.hpp>

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>
#include <vector>

#include <paddock/detail/capabilities/memory/memory_copy.hpp>
#include <paddock/detail/capabilities/memory/memory_learner.hpp>
#include <paddock/detail/capabilities/tokens.hpp>
#include <paddock/detail/core/fatal_error.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/sandbox/workspace.hpp>

namespace paddock::detail {

/// Records the memories used in one sandbox, to detect two that share a folder.
class MemoriesInUse {
 public:
  void add(const MemoryLayout& layout, const std::filesystem::path& folder) {
    const std::lock_guard lock(mutex_);
    for (const auto& [other, other_folder] : memories_) {
      if (other == layout && other_folder == folder) return;
      for (const auto* path : {&layout.memories, &layout.sessions}) {
        if (*path != other.memories && *path != other.sessions) continue;
        throw UserError(concat({"two different memories use the folder '", *path, "'. Give each its own layout"}));
      }
    }
    memories_.emplace_back(layout, folder);
  }

 private:
  std::mutex mutex_;
  std::vector<std::pair<MemoryLayout, std::filesystem::path>> memories_;
};

inline constexpr std::string_view memory_marker = ".paddock-memory";

/// Whether `folder` has paddock's marker file, or contains only memory files. The reference SDK writes no marker.
inline bool is_memory_folder(const MemoryStore& store, const std::string& folder) {
  constexpr auto known = std::to_array<std::string_view>(
      {MemoryStore::index_file, MemoryStore::summary_file, "raw_memories.md", "phase_two_selection.json",
       "progress.json", "raw_memories", "rollout_summaries", ".gitkeep", ".gitignore"});
  if (store.stat(join_path(folder, memory_marker))) return true;
  return std::ranges::all_of(store.list(folder), [&](const FileInfo& entry) {
    if (std::ranges::count(known, entry.name()) > 0) return true;
    if (entry.name() == "skills" && store.stat(join_path(folder, MemoryStore::index_file))) return true;
    if (entry.kind == FileKind::directory) return is_memory_folder(store, entry.path);
    if (!entry.name().ends_with(".jsonl") || entry.size > limits::rollout_bytes) return false;
    return store.read(entry.path, limits::rollout_bytes).find("\"terminal_metadata\"") != std::string::npos;
  });
}

/// Memory folders are excluded from diffs, so using one of the project's own folders would hide the agent's work.
inline void claim_memory_folders(const MemoryStore& store, bool writes) {
  const std::array folders{store.layout().sessions, store.layout().memories};
  for (const auto& folder : folders) {
    if (is_memory_folder(store, folder)) continue;
    throw UserError(concat({"the workspace's folder '", folder,
                            "' holds other files, which are not part of a memory. Give Memory another layout"}));
  }
  for (const auto& folder : folders) {
    reserve_path(store.sandbox(), store.sandbox().resolve(folder));
    const std::string marker = join_path(folder, memory_marker);
    if (writes && !store.stat(marker)) store.write(marker, "");
  }
}

PADDOCK_INLINE void start_memory(const MemorySpec& memory, RunContext& run) {
  const MemoryStore store(run.sandbox(), memory.layout, memory.folder);
  run.sandbox().local<MemoriesInUse>()->add(store.layout(), memory.folder);
  if (memory.folder.empty()) return claim_memory_folders(store, memory.mode != MemoryMode::read);
  if (!has(memory.mode, MemoryMode::read)) return;
  const MemoryCopy copy(store, run);
  if (has(memory.mode, MemoryMode::update)) copy.push_edits();
  if (const auto problem = try_copying([&] { copy.refresh(); })) {
    run.warn("the agent gets only the summary of its memory, since the rest cannot be copied: " + *problem);
  }
}

PADDOCK_INLINE std::string memory_instructions(const MemorySpec& memory, RunContext& run) {
  if (!has(memory.mode, MemoryMode::read)) return {};
  const MemoryStore store(run.sandbox(), memory.layout, memory.folder);
  std::string file;
  try {
    file = store.read(store.memory_path(MemoryStore::summary_file));
  } catch (const MemoryError& error) {
    run.warn(concat({"the run continues without memory: ", error.what()}));
  }
  const auto summary = lines::trim(lines::without_bom(file));
  if (summary.empty()) return {};
  std::string search_instructions;
  const MemoryCopy copy(store, run);
  if (memory.folder.empty() || copy.exists()) {
    search_instructions =
        concat({"\n\n", memory_prompts::search, " ",
                has(memory.mode, MemoryMode::update) ? memory_prompts::update : memory_prompts::read_only,
                "\n\nMemory folder: ", store.sandbox().root(), "/",
                memory.folder.empty() ? store.layout().memories : copy.folder()});
  }
  return concat({memory_prompts::read, search_instructions, "\n<memory_summary>\n",
                 abridge(summary, limits::memory_summary_tokens * bytes_per_token), "\n</memory_summary>"});
}

PADDOCK_INLINE void learn_memory(const MemorySpec& memory, const Session& sandbox, const AnyModel& model,
                                 const LearnOptions& options, LearnResult& result) {
  const MemoryStore store(sandbox, memory.layout, memory.folder);
  Recorder recorder(options.tracing, random_hex(32), "memory");
  const auto ask = [&](std::uint64_t parent, const ModelRequest& request) {
    return recorder.within(parent, ModelSpan{}, [&](Span&, ModelSpan& span) {
      ModelResponse response = model.respond(request);
      result.usage += response.usage;
      span = {.model = response.model, .response_id = response.id, .usage = response.usage};
      if (recorder.keeps_content()) {
        span.input.assign(request.input.begin(), request.input.end());
        span.output = response.items;
      }
      return response;
    });
  };
  recorder.within(0, RunSpan{}, [&](Span& root, RunSpan& span) {
    const auto ask_with_retries = [&](const ModelRequest& request) {
      return ask_until_answered(request, std::bind_front(ask, root.id));
    };
    MemoryLearner(store, memory, ask_with_retries, options.stop).learn(result.conversations);
    span.usage = result.usage;
  });
  result.trace = recorder.take();
}

inline void learn_when_closed(MemorySpec memory, const LearnAtClose& at_close, RunContext& run) {
  const std::string key = "memory " + normal_path(memory.layout.memories);
  run.sandbox().before_close(key, [memory = std::move(memory), model = run.model(), on_done = at_close.on_done,
                                   options = LearnOptions{at_close.stop, run.tracing()}](const Session& sandbox) {
    LearnResult result;
    try {
      learn_memory(memory, sandbox, model, options, result);
    } catch (...) {
      if (on_done) on_done(result);
      throw;
    }
    if (on_done) on_done(result);
  });
}

inline void learn_in_run(const MemorySpec& memory, const MemoryStore& store, RunContext& run, const RunState& state) {
  if (state.paused()) return;
  // After any other failure, either the caller wants control back or the model is unavailable.
  if (state.failure() != Failure::none && state.failure() != Failure::max_turns) {
    return run.warn("memory has not learned from this run, because the run failed. Its rollout waits for the next run");
  }
  try {
    std::size_t read = 0;
    MemoryLearner(store, memory, [&](const ModelRequest& request) { return run.ask(request); }, run.stop()).learn(read);
  } catch (const FatalError&) {
    throw;
  } catch (const Error& error) {
    run.warn(concat({"memory did not finish learning, and the rest waits for the next run: ", error.what()}));
  }
}

PADDOCK_INLINE void finish_memory(const MemorySpec& memory, const LearnAtClose& at_close, RunContext& run,
                                  const RunState& state) {
  const MemoryStore store(run.sandbox(), memory.layout, memory.folder);
  // Input that has not passed the guardrails must not be stored.
  const bool generates = has(memory.mode, MemoryMode::generate) && state.data().at.input_checked;
  if (generates) record_rollout(store, rollout_id(run.conversation_key()), state);
  if (!memory.folder.empty()) {
    const MemoryCopy copy(store, run);
    if (has(memory.mode, MemoryMode::update)) copy.push_edits();
    copy.remove_if_temporary();
  }
  if (!generates) return;

  MemorySpec learning = memory;
  learning.settings = without_tool_settings(run.settings());
  learning.settings.max_output_tokens.reset();
  learning.settings.override_with(memory.settings);
  if (run.owns_sandbox()) {
    learn_in_run(learning, store, run, state);
  } else if (at_close.enabled) {
    learn_when_closed(std::move(learning), at_close, run);
  }
}

}  // namespace paddock::detail
