#include <future>
#include <latch>
#include <map>
#include <random>

#include <paddock/capabilities/skills.hpp>
#include <paddock/detail/workspace/merge/apply_log.hpp>
#include <paddock/stores/in_memory.hpp>

#include "capabilities/learner.hpp"
#include "recovery/fixtures.hpp"
#include "support/loopback_server.hpp"
#include "support/trees.hpp"

namespace recovery::forks {
namespace {

pd::AgentSpec coder_with(const pd::Shell& tools) {
  return {.name = "coder", .options = {.bearings = false}, .sandboxed = true, .capabilities = {pd::lower(tools)}};
}

/// A project, and runs on it whose model gives the replies that it is handed and then answers.
struct Family : Site {
  Family() {
    write_file(project / "list", "1\n2\n3\n4\n5\n6\n7\n8\n9\n");
    options.run_id.clear();
  }

  pd::Runner<pd::Isolated> scripted(std::vector<script::Reply> replies) {
    replies.push_back(script::say("Done."));
    model = pd::ScriptedModel(std::move(replies));
    return {model, manifest, backend};
  }

  pd::RunState begin(std::vector<script::Reply> replies) {
    return scripted(std::move(replies)).run(coder, "Go.", options);
  }

  pd::RunState follow(pd::RunState run, std::vector<script::Reply> replies = {}) {
    run.add_input("More.");
    return scripted(std::move(replies)).resume(coder, run, options);
  }

  pd::RunState fork(const pd::RunState& parent, int step, std::vector<script::Reply> replies = {}) {
    return follow(store->fork(parent.id(), {.step = step}), std::move(replies));
  }

  /// The site's own store passes no folder for records of `apply`.
  void use_plain_store() { options.store = store = pd::local_run_store(folder / "runs"); }

  void edit_on_host(const std::string& from, const std::string& to) const {
    std::string text = read_file(project / "list");
    write_file(project / "list", text.replace(text.find(from), from.size(), to));
  }

  [[nodiscard]] std::string on_host() const { return on_one_line(read_file(project / "list")); }
  static std::string in_sandbox(const pd::RunState& run) { return on_one_line(run.sandbox().read("list")); }
  static std::string on_one_line(std::string text) {
    std::erase(text, '\n');
    return text;
  }

  std::shared_ptr<pd::RunStore> store = Site::store;
  fs::path project = folder / "project";
  pd::ManifestSpec manifest{.entries = {pd::local_dir(".", project)}};
  pd::AgentSpec coder = coder_with({});
  pd::ScriptedModel model;
};

script::Reply swap(const std::string& line, const std::string& by) {
  return shell("sed -i 's/^" + line + "$/" + by + "/' list");
}

pd::AgentSpec asking_coder() {
  const auto asks = [](const pd::Shell::Exec& exec) { return exec.cmd.starts_with("touch"); };
  return coder_with({.exec_command = {.needs_approval = asks}});
}

Lines call_ids(std::span<const pd::Item> items, bool of_results) {
  Lines ids;
  for (const pd::Item& item : items) {
    if (const auto* call = item.as<pd::ToolCall>(); call != nullptr && !of_results) ids.push_back(call->id);
    if (const auto* result = item.as<pd::ToolResult>(); result != nullptr && of_results) ids.push_back(result->call_id);
  }
  return ids;
}

/// What a run has after a step, worked out without the library.
struct Expected {
  std::map<std::string, std::string> files{};
  Lines calls{};
  int answers = 0;

  [[nodiscard]] std::string listing() const {
    std::string text;
    for (const auto& [path, line] : files) text.append(path).append(":").append(line).append("\n");
    return text;
  }

  script::Reply random_call(std::mt19937& random) {
    const std::string path = (random() % 3 == 0 ? "~/f" : "./f") + std::to_string(random() % 3);
    const std::string id = "c" + std::to_string(random());
    const bool removes = random() % 4 == 0;
    calls.push_back(id);
    if (random() % 6 == 0) return script::call("no_such_tool", "{}", id);
    removes ? void(files.erase(path)) : void(files[path] = id);
    return script::call("exec_command", pd::Json{{"cmd", (removes ? "rm -f " : "echo " + id + " > ") + path}}.dump(),
                        id);
  }
};

}  // namespace

TEST_CASE_METHOD(Family, "a fork at any step of a random run has that step's history, files and home folder") {
  const auto seed = GENERATE(1U, 2U);
  CAPTURE(seed);
  std::mt19937 random(seed);
  std::vector<Expected> after(1);
  const auto random_replies = [&] {
    std::vector<script::Reply> replies(2, script::think("Hm."));
    for (script::Reply& reply : replies) {
      for (auto calls = 1 + random() % 3; calls > 0; --calls) {
        Expected next = after.back();
        reply = reply + next.random_call(random);
        after.push_back(next);
      }
    }
    after.push_back(after.back());
    ++after.back().answers;
    return replies;
  };
  const auto go_back = [&] {
    after.resize(1 + random() % after.size());
    return static_cast<int>(after.size()) - 1;
  };

  // The run that is checked is a rewound fork of a run that is gone.
  const std::string parent = follow(begin(random_replies()), {}).id();
  after.push_back(after.back());
  ++after.back().answers;
  pd::RunState run = store->fork(parent, {.step = go_back()});
  const std::string id = follow(run, random_replies()).id();
  run = store->rewind(id, go_back());
  follow(run, random_replies());
  store->remove(parent);
  store->collect_garbage();

  const auto steps = store->steps(id);
  REQUIRE(steps.size() == after.size());
  for (const pd::RunStep& step : steps) {
    CAPTURE(step.number);
    const Expected& expected = after[static_cast<std::size_t>(step.number)];
    if (step.kind == pd::RunStep::Kind::call) CHECK(step.call_id == expected.calls.back());
    const pd::RunState forked = follow(store->fork(id, {.step = step.number}));
    const std::vector<pd::Item> sent = model.requests().at(0).input;
    CHECK(call_ids(sent, false) == expected.calls);
    CHECK(call_ids(sent, true) == expected.calls);
    CHECK(std::ranges::count(outline(sent), "assistant Done.") == expected.answers);
    const char* list = R"(grep -H . ./f? ~/f? 2>/dev/null | sed "s|^$HOME|~|")";
    CHECK(forked.sandbox().exec(list).out.text() == expected.listing());
    CHECK(store->steps(forked.id()).size() == static_cast<std::size_t>(step.number) + 2);
  }
}

TEST_CASE_METHOD(Family, "a fork is one write, has an identity of its own, and inherits the cache key and the usage") {
  const auto parent = begin({swap("1", "a").with_usage(10, 1), swap("2", "b").with_usage(20, 1)});
  const auto cache_key = model.requests().at(0).settings.prompt_cache_key;
  const Lines journal = store->entries(parent.id(), pd::RunStore::all);

  Site::store->writes_left = 0;
  CHECK_THROWS_AS(store->fork(parent.id()), pd::StoreError);
  CHECK(store->runs().size() == 1);
  Site::store->writes_left = 1;
  const pd::RunState made = store->fork(parent.id(), {.step = 1, .run_id = "child"});
  Site::store->writes_left = -1;
  CHECK(made.usage().input_tokens == 10);
  CHECK(made.turns() == 1);
  CHECK(store->summary("child").parent == pd::RunParent{parent.id(), 1});
  CHECK(outline(store->load("child").history()) == outline(made.history()));

  const auto child = follow(made);
  CHECK(model.requests().at(0).settings.prompt_cache_key == cache_key);
  CHECK(child.trace().info.id != parent.trace().info.id);
  CHECK(child.sandbox().id() != parent.sandbox().id());
  CHECK(in_sandbox(child) == "a23456789");
  CHECK(in_sandbox(parent) == "ab3456789");
  CHECK(store->entries(parent.id(), pd::RunStore::all) == journal);
  CHECK_THROWS_AS(follow(made), pd::StaleStateError);
}

TEST_CASE_METHOD(Family, "input that is given to a fork or a rewind is stored with it, without secrets") {
  const pd::Secret token = "sk-live-0123456789abcdef";
  const std::string parent = begin({}).id();
  const pd::Input input = "Use " + std::string(token.reveal());
  for (const auto& run : {store->fork(parent, {.input = input}), store->rewind(parent, 1, {.input = input})}) {
    CHECK(store->summary(run.id()).status == pd::RunStatus::paused);
    CHECK_THAT(store->entries(run.id(), 1).at(0), !contains("sk-live"));
    scripted({}).resume(coder, run.id(), options);
    CHECK(outline(model.requests().at(0).input) == Lines{"user Go.", "assistant Done.", "user Use [redacted]"});
  }
}

TEST_CASE_METHOD(Family, "a fork or a rewind that cannot be made says why, and stores nothing") {
  const auto parent = begin({swap("1", "a")});
  const std::string& id = parent.id();
  CHECK_ERROR(store->fork(id, {.step = 3}), pd::StepNotFoundError, "no finished step 3. Its steps are 0 to 2");
  CHECK_THROWS_AS(store->rewind(id, -1), pd::StepNotFoundError);
  CHECK_ERROR(store->fork(id, {.before_rewind = 1}), pd::StepNotFoundError, "no rewind number 1");
  CHECK_ERROR(store->fork(id, {.run_id = id}), pd::UserError, "another run named");
  CHECK_ERROR(store->fork(id, {.run_id = "../x"}), pd::UserError, "run_id must be");
  CHECK_THROWS_AS(store->fork("nobody"), pd::RunNotFoundError);
  CHECK(store->runs().size() == 1);

  options.sandbox.session = parent.sandbox();
  CHECK_ERROR(fork(parent, 0), pd::UserError, "needs a new sandbox");
  options = {.store = store = pd::local_run_store(folder / "bare", {.snapshots = pd::Snapshots()})};
  CHECK_ERROR(store->fork(begin({}).id()), pd::UserError, "keeps no snapshots");
}

TEST_CASE_METHOD(Family, "a fork of a paused run leaves its workspace and its waiting call alone") {
  coder = asking_coder();
  const auto paused = begin({swap("1", "a") + shell("touch asked")});
  REQUIRE(paused.pending().size() == 1);
  paused.sandbox().write("edit", "mine");

  const auto child = follow(store->fork(paused.id()));
  CHECK(child.parent()->step == 1);
  CHECK(child.sandbox().exec("ls").out.text() == "list\n");
  CHECK_THROWS_AS(store->fork(paused.id(), {.step = 2}), pd::StepNotFoundError);
  store->remove(child.id(), {backend});
  CHECK(scripted({}).resume(coder, approved(paused), options).sandbox().exec("ls").out.text() == "asked\nedit\nlist\n");
}

TEST_CASE_METHOD(Family, "a standing decision holds in a fork only if it was made by that step") {
  coder = asking_coder();
  auto run = begin({swap("1", "a"), shell("touch x")});
  run.reject(run.pending().at(0).id, {.always = true});
  run = scripted({shell("touch y") + shell("touch z"), shell("touch y") + swap("2", "b")}).resume(coder, run, options);
  REQUIRE(store->steps(run.id()).size() == 8);
  CHECK(fork(run, 1, {shell("touch w")}).paused());
  const auto later = fork(run, 3, {shell("touch w")});
  CHECK_FALSE(later.paused());
  CHECK(model.requests().at(0).tool_results().size() == 3);
  CHECK(in_sandbox(fork(run, 5)) == "a23456789");
}

TEST_CASE_METHOD(Family, "a live run and a crashed one are forked at their last finished step") {
  std::string id;
  pd::RunState of_live;
  options.hooks.on_tool_start = [&](pd::ToolContext& call) {
    if (call.call().arguments.find("/b/") == std::string::npos) return;
    id = call.run_id();
    of_live = store->fork(id);
    CHECK_THROWS_AS(store->rewind(id, 0), pd::RunBusyError);
    Site::store->writes_left = 1;
  };
  CHECK_THROWS_AS(begin({swap("1", "a"), swap("2", "b")}), pd::StoreError);
  Site::store->writes_left = -1;
  REQUIRE(store->summary(id).crashed());
  CHECK(in_sandbox(follow(of_live)) == "a23456789");
  CHECK(in_sandbox(follow(store->fork(id))) == "a23456789");
  CHECK(in_sandbox(follow(store->rewind(id, 0))) == "123456789");
}

TEST_CASE_METHOD(Family, "a fork or a rewind that crashes before it takes its input still has only its step's files") {
  const auto parent = begin({swap("1", "a")});
  edit_on_host("9", "u");
  const pd::RunState made = GENERATE(false, true) ? store->rewind(parent.id(), 1) : store->fork(parent.id());
  Site::store->writes_left = 1;
  CHECK_THROWS_AS(follow(made), pd::StoreError);
  Site::store->writes_left = -1;
  REQUIRE(store->summary(made.id()).crashed());

  const pd::RunState resumed = scripted({}).resume(coder, made.id(), options);
  CHECK(in_sandbox(resumed) == "a23456789");
  CHECK(in_sandbox(follow(resumed)) == "a2345678u");
}

TEST_CASE_METHOD(Family, "a step whose checkpoint failed is forked only if a later one has its files") {
  struct Fickle final : pd::LocalSnapshotStore {
    using LocalSnapshotStore::LocalSnapshotStore;
    void put(const std::string& name, std::string_view bytes) override {
      if (name.starts_with("snapshot-") && fails) throw pd::StoreError("the disk has gone");
      LocalSnapshotStore::put(name, bytes);
    }
    bool fails = false;
  };
  const auto disk = std::make_shared<Fickle>(folder / "fickle");
  options.store = store = pd::local_run_store(folder / "other", {.snapshots = pd::Snapshots(disk)});
  options.hooks.on_tool_start = [&](pd::ToolContext&) { disk->fails = true; };
  const auto failed = state_of<pd::StoreError>([&] { begin({swap("1", "a")}); });
  disk->fails = false;
  CHECK(store->steps(failed.id()).at(1).snapshot_id.empty());
  CHECK_ERROR(store->fork(failed.id()), pd::UserError, "its checkpoint failed");
  CHECK(in_sandbox(fork(failed, 0)) == "123456789");
  follow(failed);
  CHECK(in_sandbox(fork(failed, 1)) == "a23456789");
}

TEST_CASE_METHOD(Family, "calls that ran side by side stay together in a fork, and none runs again") {
  std::latch all_running(2);
  std::atomic<int> calls = 0;
  const auto meet = [&](const Pair& pair) {
    if (++calls <= 2) all_running.arrive_and_wait();
    return pair.a;
  };
  const auto agent = pd::agent<"a">({}, pd::tool<"add">("Meets.", meet, {.concurrent = true}));
  const auto parent = scripted({call_add() + call_add()}).run(agent, "Go.", options);
  const auto child = scripted({}).resume(agent, store->fork(parent.id(), {.step = 1}), options);
  CHECK(outline(child.items()) == outline(parent.items()));
  CHECK(store->steps(child.id()).size() == 4);
  CHECK(calls == 2);
}

TEST_CASE_METHOD(Family, "a fork has the history as it was compacted by then, and passes a handoff's filter") {
  const auto only_task = [](std::span<const pd::Item> items) { return std::vector{items.front()}; };
  const pd::Team team{pd::agent<"a">({}, add_tool(), pd::handoff<"b">({.filter = only_task})),
                      pd::agent<"b">({}, add_tool())};
  const auto parent = scripted({call_add(), script::call("transfer_to_b"), call_add()}).run(team, "Go.", options);
  const auto sent_at = [&](int step) {
    const auto child = scripted({}).resume(team, store->fork(parent.id(), {.step = step}), options);
    CHECK(store->steps(child.id()).size() == static_cast<std::size_t>(step) + 2);
    Lines sent = outline(model.requests().at(0).input);
    sent.push_back(child.agent());
    return sent;
  };
  CHECK(sent_at(0) == Lines{"user Go.", "a"});
  CHECK(sent_at(1) == Lines{"user Go.", "call add", "result 3", "a"});
  CHECK(sent_at(2) == Lines{"user Go.", "b"});
  CHECK(sent_at(3) == Lines{"user Go.", "call add", "result 3", "b"});
}

TEST_CASE_METHOD(Family, "a fork branches a chain of responses, and never writes to its parent's conversation") {
  const auto agent = pd::agent<"a">({}, add_tool());
  const auto run_with = [&](pd::RunOptions given) {
    given.store = store;
    return scripted({call_add() + call_add()}).run(agent, "Go.", given).id();
  };
  const std::string chained = run_with({.previous_response_id = ""});
  const std::string reply = model.requests().at(1).previous_response_id;
  scripted({}).resume(agent, store->fork(chained, {.step = 1}), options);
  CHECK(model.requests().at(0).previous_response_id == reply);
  CHECK(model.requests().at(0).tool_results() == Lines{"3", "This call was not run."});

  CHECK_ERROR(store->fork(run_with({.conversation_id = "c"})), pd::UserError, "conversation on the server");

  const auto conversation = std::make_shared<pd::InMemoryConversation>("talk");
  const std::string talking = run_with({.conversation = conversation});
  const Lines before = outline(conversation->items());
  scripted({}).resume(agent, store->fork(talking, {.step = 1}), options);
  CHECK(outline(conversation->items()) == before);
}

TEST_CASE_METHOD(Family,
                 "a rewind keeps what was spent, the steps that it left behind, and edits to a kept workspace") {
  coder = asking_coder();
  std::string id;
  std::string waiting;
  {
    const auto paused = begin({swap("1", "a"), shell("echo b > ~/h").with_usage(7, 0), shell("touch x")});
    paused.sandbox().write("edit", "mine");
    id = paused.id();
    waiting = paused.pending().at(0).id;
  }
  const pd::RunState stale = store->load(id);
  const pd::RunState back = store->rewind(id, 1);
  CHECK(back.usage().input_tokens == stale.usage().input_tokens);
  CHECK(audited<pd::audit::Command>(back).size() == 2);
  CHECK(store->summary(id).pending.empty());
  CHECK_THROWS_AS(follow(stale), pd::StaleStateError);

  const auto again = follow(back, {shell("ls . ~/h"), shell("touch x")});
  CHECK_THAT(model.requests().at(1).tool_results().at(1), contains("No such file") && !contains("edit"));
  CHECK(again.pending().at(0).id != waiting);
  CHECK(sandboxes() == 1);
  store->collect_garbage();
  const std::string warning = again.warnings().at(0);
  CHECK_THAT(store->snapshots().diff(again.snapshot_id(), warning.substr(warning.rfind(' ') + 1)), contains("+mine"));

  CHECK(store->steps(id, 1).size() == 3);
  CHECK(follow(store->fork(id, {.before_rewind = 1})).sandbox().exec("cat ~/h").out.text() == "b\n");
  CHECK(store->rewind(id, 2, {.before_rewind = 1}).rewinds() == 2);
  CHECK(store->steps(id).at(2).text == store->steps(id, 1).at(2).text);
}

TEST_CASE_METHOD(Family, "apply replaces what a relative applied, and keeps the user's edits") {
  use_plain_store();
  const auto parent = begin({swap("1", "a"), swap("3", "b"), shell("touch late")});
  const auto first = fork(parent, 1, {swap("5", "x")});
  parent.apply();
  edit_on_host("9", "u");

  first.apply();
  CHECK(on_host() == "a234x678u");
  CHECK_FALSE(fs::exists(project / "late"));
  first.undo();
  CHECK(on_host() == "a2b45678u");

  const auto second = fork(parent, 0, {swap("7", "y")});
  CHECK(in_sandbox(second) == "123456y89");
  const auto followed = follow(second);
  CHECK(in_sandbox(followed) == "123456y8u");
  CHECK_FALSE(followed.sandbox().stat("late"));
  followed.apply();
  CHECK(on_host() == "123456y8u");

  // The sibling has never seen the edit that is now part of what was applied.
  first.apply();
  CHECK(on_host() == "a234x678u");
  const auto rewound = follow(store->rewind(followed.id(), 0));
  rewound.apply();
  CHECK(on_host() == "12345678u");
  first.apply();
  CHECK(in_sandbox(follow(follow(store->rewind(parent.id(), 2)))) == "a2b45678u");

  for (const auto& run : store->runs()) store->remove(run.id);
  store->collect_garbage();
  CHECK(entries_of(store->apply_records()) == 0);
}

TEST_CASE_METHOD(Family, "a fork keeps an edit that its parent took in, after an undo and with an older record") {
  use_plain_store();
  const auto parent = begin({swap("1", "a")});
  edit_on_host("9", "u");
  const auto later = follow(parent, {swap("3", "b")});
  later.apply();
  SECTION("the record has no origins") {
    const auto latest = follow(later, {swap("b", "c")});
    latest.apply();
    if (GENERATE(false, true)) latest.undo();
    using pd::detail::ApplyLog;
    ApplyLog log(*fs::directory_iterator(store->apply_records()), ApplyLog::Access::write, {});
    log.origins.clear();
    for (auto& operation : log.operations) operation.edits.at("list").origin.reset();
    log.save();
  }
  SECTION("the user took the change back by hand before the undo") {
    edit_on_host("a\n2\nb", "1\n2\n3");
    follow(later).undo();
  }
  fork(parent, 1, {swap("5", "x")}).apply();
  CHECK(on_host() == "a234x678u");
}

TEST_CASE_METHOD(Family, "forks on a backend without host paths share the record that they are given") {
  options.sandbox.apply_record = folder / "record";
  const auto remote = [&](const script::Reply& reply) {
    return pd::Runner{pd::ScriptedModel{reply, script::say("Done.")}, manifest, Remote{}};
  };
  const auto parent = remote(swap("1", "a") + swap("3", "b")).run(coder, "Go.", options);
  parent.apply();
  edit_on_host("9", "u");
  const auto child = remote(swap("5", "x")).resume(coder, store->fork(parent.id(), {.step = 1}), options);
  CHECK(in_sandbox(child) == "a234x6789");
  child.apply();
  CHECK(on_host() == "a234x678u");
}

TEST_CASE_METHOD(Family, "a host is allowed in a fork only if it was approved by that step") {
  require_program("curl");
  const LoopbackServer site([](Peer& peer) {
    if (peer.read_request()) peer.respond(200, "welcome");
  });
  const auto fetch = [&] { return shell("curl -fsS http://127.0.0.1:" + std::to_string(site.port())); };
  backend = pd::Isolated({.folder = folder / "sandboxes", .network = pd::Network::ask()});
  const auto parent = scripted({}).resume(coder, approved(begin({swap("1", "a"), fetch()})), options);
  CHECK(fork(parent, 1, {fetch()}).paused());
  CHECK(site.connections() == 0);
  CHECK_FALSE(fork(parent, 2, {fetch()}).paused());
  CHECK_THAT(model.requests().back().tool_results().back(), contains("welcome"));
}

TEST_CASE_METHOD(Family, "a nested run is one step, which a fork has whole or not at all") {
  const auto inner =
      pd::sandbox_agent<"inner">({.model = playing({swap("1", "a"), shell("echo z >> list"), script::say("ok")})});
  const auto outer = pd::sandbox_agent<"outer">({}, pd::Shell{}, pd::as_tool<"inner">(inner, ""));
  const std::string parent = scripted({delegate("inner"), swap("3", "b")}).run(outer, "Go.", options).id();
  REQUIRE(store->steps(parent).size() == 4);
  const auto files_at = [&](int step) {
    return in_sandbox(scripted({}).resume(outer, store->fork(parent, {.step = step}), options));
  };
  CHECK(files_at(0) == "123456789");
  CHECK(files_at(1) == "a23456789z");
}

TEST_CASE_METHOD(Family, "a fork has the skills and the memory of its step") {
  const pd::Skills skills{.list = {{.name = "tidy", .description = "Tidies.", .body = "Sweep."}}, .on_demand = true};
  const auto agent = pd::sandbox_agent<"a">({}, pd::Shell{}, pd::Filesystem{}, skills, pd::Memory{});
  const auto learning = [&](std::vector<script::Reply> replies) {
    const auto reply = [replies = std::move(replies)](const pd::ModelRequest& request) {
      const bool is_first = request.output_schema.empty() && !replies.empty() &&
                            std::ranges::none_of(request.input, &pd::Item::as<pd::ToolResult>);
      return is_first ? replies.front() : learner::reply(request);
    };
    return pd::Runner{pd::ScriptedModel(reply), manifest, backend};
  };
  const std::string parent =
      learning({script::call("load_skill", R"({"skill_name":"tidy"})")}).run(agent, "LESSON-a", options).id();
  const auto seen_at = [&](int step) {
    std::string seen;
    pd::RunOptions watched = options;
    watched.hooks.on_agent_start = [&](pd::RunContext& run) {
      seen = run.sandbox().exec("grep -h Sweep .agents/tidy/SKILL.md; cat memories/memory_summary.md").out.text();
    };
    const auto child = learning({}).resume(agent, store->fork(parent, {.step = step, .input = "More."}), watched);
    CHECK(child.diff().empty());
    return seen;
  };
  CHECK(seen_at(0).empty());
  CHECK(seen_at(1) == "Sweep.\n");
  CHECK(seen_at(2) == "Sweep.\n- LESSON-a\n");
}

TEST_CASE_METHOD(Family, "a mounted run that is forked or rewound goes on in a copy") {
  use_plain_store();
  write_file(project / ".env", "TOKEN=sk-0123456789abcdef\n");
  manifest = {.entries = {pd::mount(".", project, {.writable = true})}};
  options.sandbox.roll_back_mount = true;
  const auto parent = begin({swap("1", "a"), swap("3", "b")});
  const bool rewinds = GENERATE(false, true);
  const auto copy =
      follow(rewinds ? store->rewind(parent.id(), 1) : store->fork(parent.id(), {.step = 1}), {swap("5", "x")});
  CHECK(in_sandbox(copy) == "a234x6789");
  CHECK(copy.sandbox().read(".env").empty());
  CHECK(on_host() == "a2b456789");
  if (!rewinds) follow(parent, {swap("7", "c")});

  edit_on_host("9", "u");
  copy.apply();
  CHECK(on_host() == "a234x678u");
  CHECK_THAT(read_file(project / ".env"), contains("sk-0123"));
}

TEST_CASE_METHOD(Family, "an encrypted store forks, and keeps nothing in clear") {
  options.store = store = pd::local_run_store(folder / "sealed", {.key = std::string(64, 'k')});
  const auto child = fork(begin({swap("1", "plainly"), swap("2", "b")}), 1);
  child.apply();
  CHECK(on_host() == "plainly23456789");
  for (const auto& entry : fs::recursive_directory_iterator(folder / "sealed")) {
    if (entry.is_regular_file()) CHECK(read_file(entry).find("plainly") == std::string::npos);
  }
}

TEST_CASE("the stored form of a fork is read") {
  const TempDir folder;
  const auto store = pd::local_run_store(folder.path());
  store->own("child")->append(read_file(golden / "fork-2.json"));
  CHECK(store->summary("child").parent == pd::RunParent{"job", 2});
  CHECK(call_ids(store->load("child").history(), true) == Lines{"first", "second"});
  REQUIRE(store->steps("child").size() == 3);
  CHECK(call_ids(store->fork("child", {.step = 1}).history(), true) == Lines{"first"});
}

TEST_CASE("a run that the first release stored has its steps") {
  const TempDir folder;
  fs::copy_file(golden / "runs-1.db", folder / "runs.db");
  const auto store = pd::local_run_store(folder.path());
  const std::string id = store->runs().at(0).id;
  const pd::RunState parent = store->load(id);
  const auto steps = store->steps(id);
  REQUIRE(steps.size() == 3);
  CHECK_THAT(steps.at(1).snapshot_id, contains("fc3ac334"));
  CHECK(steps.at(1).call_id == call_ids(parent.items(), false).at(0));
  CHECK(call_ids(store->fork(id, {.step = 1}).history(), true) == Lines{steps.at(1).call_id});
}

}  // namespace recovery::forks
