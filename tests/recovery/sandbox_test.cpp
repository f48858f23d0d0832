// Which sandbox a run gets, what it keeps of it, and what becomes of an interrupted call.

#include <future>

#include "recovery/fixtures.hpp"

namespace recovery::sandboxes {

struct Desk : Site {
  int writes = 0;
  bool crash = false;

  /// Appends a line to the file "log". With `crash`, nothing is journalled after that.
  template <pd::Name ToolName = "append">
  auto append(pd::ToolOptions<pd::NoArgs> how = {.effect = pd::Effect::workspace}) {
    const auto work = [this](pd::ToolContext& call) {
      (void)call.sandbox().exec("echo line >> log");
      ++writes;
      if (std::exchange(crash, false)) store->writes_left = 0;
      return "appended";
    };
    return pd::tool<ToolName>("", work, std::move(how));
  }

  template <class Agents, class Backend>
  void run_and_crash(const pd::Runner<Backend>& runner, const Agents& agents) {
    crash = true;
    CHECK_ERROR(runner.run(agents, "go", options), pd::StoreError, "the store is gone");
    store->writes_left = -1;
    REQUIRE(store->summary("job").crashed());
  }

  [[nodiscard]] pd::Session session_holding(const std::string& text) const {
    return pd::open_sandbox(backend, pd::Manifest{pd::file("log", text)});
  }

  pd::Tool<"gate"> gate = pd::tool<"gate">("", [] { return "passed"; }, {.needs_approval = true});
  decltype(pd::sandbox_agent<"a">({}, pd::Shell{}, gate)) agent = pd::sandbox_agent<"a">({}, pd::Shell{}, gate);
  std::vector<script::Reply> gated{shell("echo one >> log"), script::call("gate"), script::say("ok")};
  std::vector<script::Reply> appending{script::call("append"), script::say("ok")};
};

bool outcome_is_unknown(const pd::RunState& state) {
  return std::ranges::any_of(outline(state.items()), [](const std::string& line) {
    return line.find("outcome is unknown") != std::string::npos;
  });
}

TEST_CASE_METHOD(Desk, "a sandbox is the given one, else the resumed run's, else the state's, else a snapshot's") {
  const auto runs = runner({script::say("ok")}, {.entries = {pd::file("log", "manifest")}});
  options.run_id.clear();
  const auto log = [&] { return runs.run(agent, "go", options).sandbox().read("log"); };
  CHECK(log() == "manifest");
  pd::RunState earlier = store->load(store->runs().at(0).id);
  earlier.add_input("more");

  options.sandbox.snapshot = store->snapshots().take(session_holding("snapshot")).id;
  CHECK(log() == "snapshot");
  options.sandbox.session_state = session_holding("state").persist();
  CHECK(log() == "state");
  CHECK(log() == "state");  // the run left it persisted
  earlier = runs.resume(agent, earlier, options);
  CHECK(earlier.sandbox().read("log") == "manifest");
  CHECK_THAT(earlier.warnings().at(0), contains("sandbox.session_state is not used"));

  options.sandbox.session = session_holding("live");
  CHECK(log() == "live");
  CHECK(runs.resume(agent, earlier, options).sandbox().read("log") == "live");
}

TEST_CASE_METHOD(Desk, "a session state whose sandbox is gone falls back to its snapshot") {
  const auto runs = runner({script::say("ok")});
  options.sandbox.session_state = {"isolated", std::string(24, 'a')};
  CHECK_ERROR(runs.run(agent, "go", options), pd::SandboxGoneError, "no kept sandbox");
  options.sandbox.session_state->snapshot_id = store->snapshots().take(session_holding("saved")).id;
  CHECK(runs.resume(agent, "job", options).sandbox().read("log") == "saved");
  CHECK_ERROR(runs.run(agent, "go", {.sandbox = {.snapshot = "abcdef"}}), pd::UserError, "only if the run has a store");
}

TEST_CASE_METHOD(Desk, "a call that a crash caught runs again from the checkpoint, so it acts once") {
  const auto worker = pd::sandbox_agent<"a">({}, pd::Shell{}, append());
  const auto runs = runner({shell("echo one >> log"), script::call("append"), script::say("ok")});
  run_and_crash(runs, worker);
  const auto result = runs.resume(worker, "job", options);
  CHECK(writes == 2);
  CHECK(result.sandbox().read("log") == "one\nline\n");
  CHECK_THAT(result.diff(), contains("+one\n+line\n"));
  CHECK(audited<pd::audit::Command>(result).size() == 3);
  CHECK_FALSE(audited<pd::audit::Sandbox>(result).at(1).restored_from.empty());
  CHECK(sandboxes() == 1);
}

TEST_CASE_METHOD(Desk, "a call that a checkpoint cannot undo is not repeated") {
  auto how = pd::ToolOptions<pd::NoArgs>{.effect = pd::Effect::workspace};
  pd::ManifestSpec manifest;
  pd::AnySandboxClient client = backend;
  fs::create_directories(folder / "host");
  SECTION("its effect is unknown") { how.effect = pd::Effect::unknown; }
  SECTION("a mount is writable") {
    manifest = pd::Manifest{pd::mount("out", folder / "host", {.writable = true})}.spec();
  }
  SECTION("the backend does not isolate") { client = pd::UnixLocal({.folder = folder / "sandboxes"}); }
  SECTION("the caller passes a live session") { options.sandbox.session = session_holding(""); }
  SECTION("the caller persisted the sandbox") { options.sandbox.session_state = session_holding("").persist(); }
  SECTION("another call ran beside it") {
    how.concurrent = true;
    appending[0] = appending[0] + call_add();
  }
  SECTION("the store keeps no snapshots") {
    options.store = store =
        std::make_shared<MortalStore>(pd::local_run_store(folder / "bare", {.snapshots = pd::Snapshots()}));
  }
  const auto worker = pd::sandbox_agent<"a">({}, append(how), add_tool({.concurrent = true}));
  const pd::Runner runs{playing(appending), manifest, client};
  run_and_crash(runs, worker);
  CHECK(outcome_is_unknown(runs.resume(worker, "job", options)));
  CHECK(writes == 1);
}

TEST_CASE_METHOD(Desk, "an idempotent call is repeated anywhere") {
  const auto worker = pd::sandbox_agent<"a">({}, append({.effect = pd::Effect::idempotent}));
  const pd::Runner runs{playing(appending), pd::UnixLocal({.folder = folder / "sandboxes"})};
  run_and_crash(runs, worker);
  CHECK_FALSE(outcome_is_unknown(runs.resume(worker, "job", options)));
  CHECK(writes == 2);
}

TEST_CASE_METHOD(Desk, "a checkpoint that holds half of a call ends the chance to repeat it") {
  const auto worker = pd::sandbox_agent<"a">({}, append());
  options.sandbox.session = session_holding("");
  run_and_crash(runner(appending), worker);
  store->writes_left = 1;
  CHECK_THROWS_AS(runner(appending).resume(worker, "job", options), pd::StoreError);
  store->writes_left = -1;
  options.sandbox.session.reset();
  CHECK(runner(appending).resume(worker, "job", options).sandbox().read("log") == "line\n");
}

TEST_CASE_METHOD(Desk, "a nested run's call is repeated unless an outer call ran beside it in the same sandbox") {
  const bool beside = GENERATE(false, true);
  const bool shared = GENERATE(false, true);
  const auto inner = pd::sandbox_agent<"inner">({.model = playing(appending)}, append());
  const pd::AgentToolOptions<> how{.output = [](const pd::RunState& state) { return outline(state.items()).at(2); },
                                   .tool = {.concurrent = beside}};
  const pd::ToolSpec tool =
      shared ? pd::as_tool<"inner">(inner, "", how).spec : pd::as_tool<"inner">(inner, "", runner({}), how).spec;
  const auto outer = pd::agent<"outer">({}, tool, add_tool({.concurrent = true, .effect = pd::Effect::idempotent}));
  const auto runs = runner({delegate("inner") + call_add(), script::say("ok")});
  run_and_crash(runs, outer);
  const auto result = runs.resume(outer, "job", options);
  CHECK(outcome_is_unknown(result) == (beside && shared));
  CHECK(writes == (beside && shared ? 1 : 2));
  CHECK(sandboxes() == (shared ? 1 : 0));
}

TEST_CASE_METHOD(Desk, "a nested run that fails leaves no workspace behind") {
  const auto inner = pd::as_tool<"inner">(agent, "", runner({shell("true")}), {.run = {.max_turns = 1}});
  const auto result = runner({delegate("inner"), script::say("ok")}).run(pd::agent<"outer">({}, inner), "go", options);
  CHECK_THAT(outline(result.items()).at(2), contains("limit of 1 turns"));
  CHECK(sandboxes() == 0);
}

TEST_CASE_METHOD(Desk, "a host folder that is mounted as the root is rolled back only on request") {
  options.sandbox.roll_back_mount = GENERATE(false, true);
  write_file(folder / "host/log", "mine\n");
  const auto worker = pd::sandbox_agent<"a">({}, append());
  const auto runs = runner(appending, pd::Manifest{pd::mount(".", folder / "host", {.writable = true})}.spec());
  run_and_crash(runs, worker);
  CHECK(outcome_is_unknown(runs.resume(worker, "job", options)));
  CHECK(read_file(folder / "host/log") == (options.sandbox.roll_back_mount ? "mine\n" : "mine\nline\n"));
}

TEST_CASE_METHOD(Desk, "an edit during a pause is kept, even if the resumed run crashes at once") {
  const auto runs = runner(gated);
  const fs::path workspace = *runs.run(agent, "go", options).sandbox().host_path();
  write_file(workspace / "note", "by hand");
  store->writes_left = GENERATE(0, 1, 2);
  CHECK_THROWS_AS(runs.resume(agent, approved(store->load("job")), options), pd::StoreError);
  store->writes_left = -1;
  {
    const auto result = runs.resume(agent, approved(store->load("job")), options);
    CHECK(result.sandbox().read("note") == "by hand");
    CHECK_THAT(result.diff(), contains("+one") && contains("+by hand"));
    CHECK(result.warnings().empty());
  }
  CHECK(sandboxes() == 0);
}

TEST_CASE_METHOD(Desk, "a paused run whose workspace is gone goes on from its snapshot, and says so") {
  const auto runs = runner(gated);
  runs.run(agent, "go", options).sandbox().discard();
  const auto result = runs.resume(agent, approved(store->load("job")), options);
  CHECK(result.sandbox().read("log") == "one\n");
  CHECK_THAT(result.warnings().at(0), contains("comes from its last snapshot"));
}

TEST_CASE_METHOD(Desk, "without a store, only saving a run keeps its workspace, until the run completes") {
  const auto runs = runner(gated);
  (void)runs.run(agent, "go");
  CHECK(sandboxes() == 0);
  const auto saved = approved(pd::RunState::from_json(runs.run(agent, "go").to_json()));
  CHECK(sandboxes() == 1);
  auto done = pd::RunState::from_json(runs.resume(agent, saved).to_json());
  CHECK(sandboxes() == 0);
  CHECK_ERROR(runs.resume(agent, saved), pd::SandboxGoneError, "no kept sandbox");
  done.add_input("more");
  CHECK_ERROR(runs.resume(agent, done), pd::UserError, "was not kept");
}

TEST_CASE_METHOD(Desk, "a follow-up to a completed run goes on from its last snapshot, with the first as baseline") {
  write_file(folder / "project/log", "start\n");
  const pd::ManifestSpec manifest{.entries = {pd::local_dir(".", folder / "project")}};
  (void)runner({shell("echo one >> log"), script::say("ok")}, manifest).run(agent, "go", options);
  CHECK(sandboxes() == 0);
  pd::RunState state = store->load("job");
  state.add_input("more");
  runner({shell("true"), shell("echo two >> log"), script::say("ok")}, manifest).resume(agent, state, options).apply();
  CHECK(read_file(folder / "project/log") == "start\none\ntwo\n");
}

TEST_CASE_METHOD(Desk, "a handle pauses a run inside a nested one, and its id resumes it") {
  std::promise<void> entered;
  std::promise<void> asked;
  const auto hold = pd::tool<"hold">("", [&] { return entered.set_value(), asked.get_future().wait(), "held"; });
  const auto inner = pd::sandbox_agent<"inner">(
      {.model = playing({shell("echo one >> log"), script::call("hold"), shell("echo two >> log"), script::say("ok")})},
      pd::Shell{}, hold);
  const auto outer = pd::sandbox_agent<"outer">({}, pd::as_tool<"inner">(inner, ""));
  const auto runs = runner({delegate("inner"), script::say("ok")});
  std::string id;
  {
    const auto handle = runs.start(outer, "go", {.store = store});
    options.run_id = id = handle.id();
    entered.get_future().wait();
    CHECK(store->summary(id).live);
    CHECK_THROWS_AS(runs.resume(outer, id, options), pd::RunBusyError);
    CHECK_THROWS_AS(store->remove(id), pd::RunBusyError);
    handle.pause();
    asked.set_value();
    const auto paused = handle.wait();
    REQUIRE(paused.paused());
    CHECK_THAT(store->snapshots().diff(paused.first_snapshot_id(), paused.snapshot_id()),
               contains("+one") && !contains("+two"));
  }
  CHECK(runs.resume(outer, id, options).sandbox().read("log") == "one\ntwo\n");
}

struct FillingDisk : pd::LocalSnapshotStore {
  using LocalSnapshotStore::LocalSnapshotStore;
  void put(const std::string& name, std::string_view bytes) override {
    if (full) throw pd::StoreError("No space left on device");
    LocalSnapshotStore::put(name, bytes);
  }
  bool full = false;
};

TEST_CASE_METHOD(Desk, "a snapshot that fails ends the run, and loses neither the result nor the files") {
  const auto disk = std::make_shared<FillingDisk>(folder / "disk");
  options.store = pd::local_run_store(folder / "small", {.snapshots = pd::Snapshots(disk)});
  options.hooks.on_tool_start = [&](pd::ToolContext& call) { disk->full = call.call().name == "append"; };
  const auto inner = pd::sandbox_agent<"inner">({.model = playing(appending)}, append());
  const auto worker =
      pd::sandbox_agent<"a">({}, append(), pd::as_tool<"inner">(inner, "", {.run = {.hooks = options.hooks}}));
  const auto runs = runner({GENERATE(true, false) ? script::call("append") : delegate("inner"), script::say("ok")});
  CHECK_ERROR(runs.run(worker, "go", options), pd::StoreError, "No space left");
  CHECK(options.store->summary("job").status == pd::RunStatus::failed);
  CHECK_ERROR(runs.resume(worker, "job", options), pd::StoreError, "No space left");

  disk->full = false;
  const auto result = runs.resume(worker, "job", options);
  CHECK(writes == 1);
  CHECK_FALSE(outcome_is_unknown(result));
  CHECK_THAT(options.store->snapshots().diff(result.first_snapshot_id(), result.snapshot_id()), contains("+line"));
}

TEST_CASE_METHOD(Desk, "a resume that cannot start leaves the store and the workspace as they were") {
  const auto runs = runner(gated);
  (void)runs.run(agent, "go", options);
  const Lines before = store->entries("job", pd::RunStore::all);
  const auto state = approved(store->load("job"));
  CHECK_ERROR(runs.resume(agent.clone<"b">(), state, options), pd::UserError, "began with the agents");
  CHECK_ERROR(runs.resume(agent, state), pd::UserError, "is kept in a store");
  CHECK_ERROR(runs.resume(agent, state, {.sandbox = {.cwd = "absent"}, .store = store}), pd::UserError,
              "is not a directory");
  CHECK(store->entries("job", pd::RunStore::all) == before);
  CHECK(runs.resume(agent, state, options).sandbox().read("log") == "one\n");

  pd::RunState done = store->load("job");
  done.add_input("more");
  for (const auto& file : fs::directory_iterator(folder / "runs/snapshots")) {
    if (file.path().filename().string().starts_with("pack-")) fs::resize_file(file, file.file_size() / 2);
  }
  options.store = pd::local_run_store(folder / "runs");
  CHECK_THROWS_AS(runs.resume(agent, done, options), pd::DamagedStoreError);
  CHECK(store->summary("job").status == pd::RunStatus::completed);
  CHECK(sandboxes() == 0);
}

TEST_CASE_METHOD(Desk, "saved state holds no secret and no host path") {
  const pd::Secret key("sk-harness-key");
  write_file(folder / "project/a", "a");
  const pd::Manifest manifest{pd::local_dir("repo", folder / "project"), pd::mount("docs", folder / "project"),
                              pd::env("TOKEN", "token-value")};
  const auto leak = pd::tool<"leak">("", [&]() -> int { throw std::runtime_error("refused " + key.reveal()); });
  const std::string file = folder / "my notes/plan.md";
  options.hooks.on_agent_end = [&](pd::RunContext&, std::string_view) {
    throw std::runtime_error("cannot send '" + file + "' to https://example.com/v1 with token-value, sk-harness-key");
  };
  const auto state = state_of<pd::CallbackError>([&] {
    runner({script::call("leak"), script::say("ok")}, manifest.spec())
        .run(pd::sandbox_agent<"a">({}, leak), "go", options);
  });
  CHECK(state.error() == "cannot send '.../plan.md' to https://example.com/v1 with [redacted], [redacted]");
  Lines texts = store->entries("job", pd::RunStore::all);
  texts.push_back(state.to_json());
  for (const std::string& text : texts) {
    CHECK_THAT(text, !contains(key.reveal()) && !contains("token-value") && !contains(folder.path()));
  }
}

TEST_CASE_METHOD(Desk, "a paused run goes on only on the backend that keeps its workspace") {
  const auto state = approved(pd::RunState::from_json(runner(gated).run(agent, "go", options).to_json()));
  const pd::Runner elsewhere{playing(gated), pd::UnixLocal({.folder = folder / "sandboxes"})};
  CHECK_ERROR(elsewhere.resume(agent, state, options), pd::UserError, "on the backend isolated");
  CHECK(runner(gated).resume(agent, state, options).final_output == "ok");
}

TEST_CASE_METHOD(Desk, "a crash after the answer does not cost a capability the end of the run") {
  int ends = 0;
  pd::AgentSpec spec = agent.spec();
  spec.capabilities.push_back({.name = "Notes", .after_run = [&](pd::RunContext&, const pd::RunState&) {
                                 if (++ends == 1) store->writes_left = 0;
                               }});
  const auto runs = runner({script::say("ok")});
  CHECK_THROWS_AS(runs.run(spec, "go", options), pd::StoreError);
  store->writes_left = -1;
  runs.resume(spec, "job", options);
  CHECK(ends == 2);
  runs.resume(spec, "job", options);
  CHECK(ends == 2);
}

TEST_CASE_METHOD(Desk, "mounts, variables and policy come from the manifest that is given at resume") {
  write_file(folder / "host/private", "private");
  const pd::Manifest wide{pd::mount("host", folder / "host"), pd::env("TOKEN", "token-value")};
  gated[2] = shell("cat host/private; echo $TOKEN; echo two >> log; cat log");
  gated.push_back(script::say("ok"));
  auto state = approved(pd::RunState::from_json(runner(gated, wide.spec()).run(agent, "go").to_json()));
  const auto narrow = runner(gated, {.policy = {.read_only = {"log"}}});

  auto forged = state;
  forged.data().at.sandbox->id = "../host";
  CHECK_ERROR(narrow.resume(agent, pd::RunState::from_json(forged.to_json())), pd::SandboxGoneError,
              "not a sandbox's id");
  forged = state;
  forged.data().at.sandbox->backend = pd::UnixLocal::name;
  CHECK_ERROR(narrow.resume(agent, pd::RunState::from_json(forged.to_json())), pd::SandboxGoneError,
              "belongs to the backend");

  const auto lines = outline(narrow.resume(agent, state).items());
  CHECK_THAT(lines.at(5), contains("Your instructions are out of date"));
  CHECK_THAT(lines.at(7),
             contains("No such file") && !contains("token-value") && contains("one\n") && !contains("two\n"));
}

TEST_CASE_METHOD(Desk, "the audit record says where a run worked, what it ran, and on whose word") {
  const auto made =
      pd::open_sandbox(pd::UnixLocal())
          .exec("git init -q '" + (folder / "project").native() + "' && cd '" + (folder / "project").native() +
                "' && git -c user.name=t -c user.email=t@example.com commit -qm Start --allow-empty && git rev-parse "
                "HEAD");
  REQUIRE(made.ok());
  const std::string commit = made.out.text().substr(0, 40);
  const pd::ManifestSpec manifest{.entries = {pd::local_dir("repo", folder / "project")}};
  options.task_id = "T-7";
  gated[0] = shell("echo one >> log; exit 3");
  const auto runs = runner(gated, manifest);
  (void)runs.resume(agent, approved(runs.run(agent, "go", options)), options);

  const pd::RunState state = store->load("job");
  CHECK(state.audit().task_id == "T-7");
  CHECK(state.audit().library_version == pd::version);
  const auto sandbox = audited<pd::audit::Sandbox>(state).at(0);
  CHECK(sandbox.backend == "isolated");
  CHECK(sandbox.manifest_hash == manifest.checked().hash());
  CHECK(sandbox.repositories.at(0).commit == commit);
  const auto snapshots = audited<pd::audit::Snapshot>(state);
  REQUIRE(snapshots.size() == 2);
  CHECK(snapshots[0].snapshot_id == state.first_snapshot_id());
  CHECK(snapshots[1].snapshot_id == state.snapshot_id());
  CHECK(audited<pd::audit::Command>(state).at(0).exit_code == 3);
  CHECK(audited<pd::audit::Decision>(state).at(0).by == "kim");
}

TEST_CASE_METHOD(Desk, "removing a run deletes its workspace, and lets its snapshots be collected") {
  const auto runs = runner(gated);
  (void)runs.run(agent, "go", options);
  const std::string spare = store->snapshots().take(session_holding("spare")).id;
  CHECK(store->collect_garbage({.keep = {spare}}).removed.empty());
  CHECK(store->collect_garbage().removed == Lines{spare});

  SECTION("given its backend") { CHECK(store->remove("job", {backend}).empty()); }
  SECTION("or says which is left") { pd::Session::attach(backend, store->remove("job").at(0)).discard(); }
  CHECK(sandboxes() == 0);
  CHECK(store->collect_garbage().removed.size() == 2);
  CHECK_ERROR(store->remove("job"), pd::RunNotFoundError, "no run 'job'");
}

TEST_CASE_METHOD(Desk, "what snapshots cannot carry is told once") {
  const auto result = runner({shell("mkfifo pipe"), shell("touch a"), script::say("ok")}).run(agent, "go", options);
  REQUIRE(result.warnings().size() == 1);
  CHECK_THAT(result.warnings()[0], contains("snapshots leave out 'pipe'"));
}

}  // namespace recovery::sandboxes
