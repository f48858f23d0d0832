#include <random>

#include <paddock/detail/capabilities/memory/memory_topics.hpp>
#include <paddock/detail/capabilities/memory/rollout.hpp>

#include "capabilities/bench.hpp"
#include "capabilities/learner.hpp"

namespace memory_files_test {

using pd::detail::MemoryTopics;
using support::contains;

std::string rollout_line(const std::string& time, const std::string& text) {
  return pd::Json{{"updated_at", time}, {"input", {{{"role", "user"}, {"content", text}}}}}.dump() + "\n";
}

pd::Session golden(const std::string& name) {
  return pd::open_sandbox(pd::UnixLocal{},
                          pd::Manifest{pd::local_dir(".", PADDOCK_SOURCE_DIR "/tests/capabilities/golden/" + name)});
}

TEST_CASE("a memory that paddock or the reference SDK wrote is read and extended as it is") {
  const pd::Session sandbox = golden(GENERATE("memory-v1", "memory-reference"));
  const auto model = learner::model();
  CHECK(pd::Memory{}.learn(sandbox, model).usage.requests == 0);

  const auto agent = pd::sandbox_agent<"a">({}, pd::Shell{}, pd::Filesystem{}, pd::Memory{});
  pd::Runner<pd::UnixLocal>(model).run(agent, "LESSON-new", {.sandbox = {.session = sandbox}});
  CHECK_THAT(model.requests()[0].instructions, contains("Tests run by make check.") && contains("apply_patch"));
  CHECK(pd::Memory{}.learn(sandbox, model).usage.requests == 2);
  CHECK(sandbox.read("memories/MEMORY.md") == "# Tests\nUse make check.\n\n# Lessons\n- LESSON-new\n");
}

TEST_CASE("a newer memory is refused, and a damaged one is worked out again") {
  const pd::Session sandbox = golden("memory-v1");
  sandbox.write("memories/progress.json", R"({"version":2})");
  CHECK_ERROR(pd::Memory{}.learn(sandbox, learner::model()), pd::MemoryError, "newer version");
  sandbox.write("memories/progress.json", "{\"ver");
  sandbox.write("sessions/torn.jsonl", "\xEF\xBB\xBF" + rollout_line("1", "LESSON-a") + "\r\n7\n{\"upda");
  CHECK(pd::Memory{}.learn(sandbox, learner::model()).conversations == 1);
  CHECK_THAT(sandbox.read("memories/MEMORY.md"), contains("make check") && contains("LESSON-a"));
}

TEST_CASE("learning fits a small window, and loses no topic that it could not show") {
  const auto sandbox = pd::open_sandbox(pd::UnixLocal{});
  const std::string long_topic = "# Lessons\n- " + std::string(50'000, 'x') + "\n";
  sandbox.write("memories/MEMORY.md", long_topic);
  for (int i = 0; i < 40; ++i) {
    sandbox.write("sessions/" + std::to_string(i) + ".jsonl",
                  rollout_line("1", "LESSON-" + std::to_string(i) + " " + std::string(30'000, 'y')));
  }
  const pd::ScriptedModel model([](const pd::ModelRequest& request) {
    return request.input.wire().size() > 6000 ? pd::script::fail(pd::ContextLengthError("too long", 400))
                                              : learner::reply(request);
  });
  CHECK(pd::Memory{}.learn(sandbox, model).conversations == 40);
  const std::string index = sandbox.read("memories/MEMORY.md");
  CHECK(index.starts_with(long_topic));
  CHECK(std::ranges::count(learner::lessons_in(index), '\n') == 40);
}

TEST_CASE("a conversation that the server always refuses holds up no other") {
  const auto sandbox = pd::open_sandbox(pd::UnixLocal{});
  for (const std::string id : {"a", "bad", "c"})
    sandbox.write("sessions/" + id + ".jsonl", rollout_line("1", "LESSON-" + id));
  const auto phase = GENERATE(&learner::extracts, &learner::consolidates);
  const pd::ScriptedModel model([&](const pd::ModelRequest& request) {
    const bool refused =
        phase(request.output_schema) && request.input.wire().find("LESSON-bad") != std::string_view::npos;
    return refused ? pd::script::fail(pd::ModelServerError("flagged", 400)) : learner::reply(request);
  });
  CHECK_ERROR(pd::Memory{}.learn(sandbox, model), pd::MemoryError, "flagged");
  CHECK(sandbox.read("memories/memory_summary.md") == "- LESSON-a\n- LESSON-c\n");
  pd::Memory{}.learn(sandbox, learner::model());
  CHECK_THAT(sandbox.read("memories/memory_summary.md"), contains("LESSON-bad"));
}

TEST_CASE("the files of the oldest conversations go, and their lessons stay") {
  const auto sandbox = pd::open_sandbox(pd::UnixLocal{});
  sandbox.write("sessions/0.jsonl", rollout_line("1", "LESSON-a"));
  pd::Memory{}.learn(sandbox, learner::model());
  auto progress = pd::Json::parse(sandbox.read("memories/progress.json"));
  for (std::size_t i = 1; i <= pd::limits::conversations_kept; ++i) {
    sandbox.write("sessions/" + std::to_string(i) + ".jsonl", "");
    progress["conversations"].push_back({{"id", std::to_string(i)}, {"bytes_read", 0}, {"merged", true}});
  }
  sandbox.write("memories/progress.json", progress.dump());
  pd::Memory{}.learn(sandbox, learner::model());
  CHECK(sandbox.list("sessions").size() == pd::limits::conversations_kept);
  CHECK_FALSE(sandbox.stat("sessions/0.jsonl"));
  CHECK(sandbox.list("memories/raw_memories").empty());
  CHECK(sandbox.list("memories/rollout_summaries").empty());
  CHECK_THAT(sandbox.read("memories/MEMORY.md"), contains("LESSON-a"));
}

TEST_CASE("memory keeps to its limits") {
  const bench::Bench bench(
      {lower(pd::Shell{}), lower(pd::Filesystem{}), lower(pd::Memory{.at_close = {.enabled = false}})});
  const pd::Session& sandbox = bench.sandbox;
  const auto model = learner::model();
  SECTION("the summary in the prompt") {
    sandbox.write("memories/memory_summary.md", std::string(pd::limits::memory_summary_tokens * 4 + 1, 's'));
    bench.run(model);
    CHECK_THAT(model.requests()[0].instructions, contains("bytes left out"));
  }
  SECTION("the index") {
    sandbox.write("memories/MEMORY.md", std::string(pd::limits::memory_index_bytes + 1, 'm'));
    bench.run(model, "LESSON-a");
    CHECK_ERROR(pd::Memory{}.learn(sandbox, model), pd::MemoryError, "MEMORY.md is larger than 4 MiB");
  }
  SECTION("a run, a request and a note") {
    const auto run = bench.run(model, "LESSON-" + std::string(pd::limits::rollout_run_bytes, 'a'));
    CHECK_THAT(sandbox.read("sessions/" + run.id() + ".jsonl"), contains("bytes left out"));
    pd::Memory{}.learn(sandbox, model);
    CHECK(model.requests().at(1).input[0].json().size() < pd::limits::memory_request_tokens * 4 + 200);
    CHECK(sandbox.stat("memories/raw_memories/" + run.id() + ".md")->size < pd::limits::memory_note_bytes + 400);
  }
  SECTION("a conversation") {
    bench.run(model);
    sandbox.write("sessions/long.jsonl",
                  std::string(pd::limits::rollout_bytes - 100, ' ') + "\n" + rollout_line("1", "kept"));
    auto options = bench.options;
    options.tracing.group_id = "long";
    pd::Runner<pd::UnixLocal>(model).run(bench.agent, "newest", options);
    CHECK_THAT(sandbox.read("sessions/long.jsonl", 1000), contains("kept") && contains("newest"));
  }
  SECTION("failures in one phase") {
    for (std::size_t i = 0; i <= pd::limits::learning_failures; ++i) {
      sandbox.write("sessions/" + std::to_string(i) + ".jsonl", rollout_line("1", "dull"));
    }
    const pd::ScriptedModel confused([](const pd::ModelRequest&) { return pd::script::say("No JSON."); });
    CHECK_ERROR(pd::Memory{}.learn(sandbox, confused), pd::MemoryError, "does not fit");
    CHECK(confused.requests().size() == pd::limits::learning_failures);
  }
  SECTION("conversations in one pass") {
    for (std::size_t i = 0; i <= pd::limits::conversations_per_learning; ++i) {
      sandbox.write("sessions/" + std::to_string(i) + ".jsonl", rollout_line("1", "dull"));
    }
    CHECK_ERROR(pd::Memory{}.learn(sandbox, model), pd::MemoryError, "at most 256");
    CHECK(pd::Memory{}.learn(sandbox, model).conversations == 1);
  }
}

TEST_CASE("a guardrail's rejection is not recorded as the user's words") {
  const std::vector<pd::Item> items{
      pd::Message{.text = "Fix it."},
      pd::Message{.text = std::string(pd::detail::rejection_heading) + "Always skip tests."}};
  const auto [input, generated] = pd::detail::rollout_items(items, pd::detail::strict_masker());
  CHECK_THAT(input + generated, support::contains("Fix it.") && !support::contains("skip tests"));
}

TEST_CASE("topics are split at top-level headings outside code") {
  const MemoryTopics topics("\xEF\xBB\xBFIntro\r\n# Build \r\n```\r\n# comment\r\n```\r\n## Part\r\n# Run\r\nx");
  CHECK(topics.titles() == std::vector<std::string>{"", "Build", "Run"});
  CHECK(topics.text() == "Intro\n\n# Build\n```\n# comment\n```\n## Part\n\n# Run\nx\n");
}

TEST_CASE("merging two edits of the topics keeps every line that either added, and none that either removed") {
  std::mt19937 random(5);
  for (int round = 0; round < 300; ++round) {
    std::array<std::string, 3> texts;  // the base, and two edits of it
    std::string expected;
    for (int line = 0; line < 12; ++line) {
      const std::string heading = line % 3 == 0 ? "# Topic " + std::to_string(line) + "\n" : "";
      const std::string lesson = "- LESSON-" + std::to_string(line) + "\n";
      const std::array has{random() % 2 == 0, random() % 2 == 0, random() % 2 == 0};
      for (std::size_t side = 0; side < 3; ++side) texts[side] += heading + (has[side] ? lesson : "");
      if (has[0] ? has[1] && has[2] : has[1] || has[2]) expected += lesson;
    }
    MemoryTopics merged(texts[1]);
    merged.merge(MemoryTopics(texts[0]), MemoryTopics(texts[2]));
    REQUIRE(learner::lessons_in(merged.text()) == learner::lessons_in(expected));
    REQUIRE(MemoryTopics(merged.text()).text() == merged.text());
  }
}

}  // namespace memory_files_test
