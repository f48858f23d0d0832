// The journal and the store, with agents that need no sandbox.

#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/stores/known_runs.hpp>
#include <paddock/run/limits.hpp>
#include <paddock/stores/in_memory.hpp>

#include "recovery/fixtures.hpp"

namespace recovery::journals {

const pd::Secret key("0123456789abcdef0123456789abcdef");

struct Ledger : Site {
  decltype(pd::agent<"a">({}, add_tool())) agent = pd::agent<"a">({}, add_tool({.needs_approval = true}));
  pd::Runner<> plain{playing({call_add().with_usage(5, 2), script::say("ok")})};

  void sql(const char* statement) const { pd::detail::sqlite::Database(folder / "runs/runs.db").script(statement); }
  [[nodiscard]] std::size_t journal_bytes(const std::string& id) const {
    std::size_t bytes = 0;
    for (const auto& entry : store->entries(id, pd::RunStore::all)) bytes += entry.size();
    return bytes;
  }
};

TEST_CASE_METHOD(Ledger, "runs are listed newest first, from their last entries alone") {
  (void)plain.resume(agent, approved(plain.run(agent, "first", options)), options);
  const auto paused =
      plain.run(agent, std::string(pd::limits::run_title_bytes + 1, 'x'), {.store = store, .task_id = "T"});
  sql("DELETE FROM paddock_entries WHERE position NOT IN (SELECT max(position) FROM paddock_entries GROUP BY run)");

  const auto runs = store->runs();
  REQUIRE(runs.size() == 2);
  CHECK(runs[0].id == paused.id());
  CHECK(runs[0].task_id == "T");
  CHECK(runs[0].title.size() == pd::limits::run_title_bytes);
  CHECK(runs[0].started == paused.started());
  CHECK(runs[0].usage.input_tokens == 5);
  CHECK(runs[0].pending.at(0).id == paused.pending().at(0).id);
  CHECK((runs[0].status == pd::RunStatus::paused && !runs[0].live && !runs[0].crashed()));
  CHECK(runs[1].final_output == "ok");
  CHECK(store->runs(1).size() == 1);
  CHECK(outline(paused.open_turn()) == Lines{"call add"});
}

TEST_CASE_METHOD(Ledger, "a journal leaves out empty members, and its count is read in both forms") {
  (void)plain.resume(agent, approved(plain.run(agent, "go", options)), options);
  const auto entries = store->entries("job", pd::RunStore::all);
  const auto has_error = [](const std::string& entry) { return pd::Json::parse(entry)["run"]["at"].contains("error"); };
  CHECK_FALSE(has_error(entries.at(entries.size() - 2)));
  CHECK(has_error(entries.back()));

  const std::filesystem::path count = std::filesystem::directory_iterator(folder / "runs/runs.known")->path();
  CHECK(std::filesystem::file_size(count) == entries.size());
  if (GENERATE(false, true)) {
    std::filesystem::remove(count);
    support::write_file(count.parent_path() / count.filename().native().substr(0, 32),
                        std::to_string(entries.size()) + "\njob");
  }
  const auto local = pd::local_run_store(folder / "runs");
  CHECK(local->lost_runs().empty());
  sql("DELETE FROM paddock_entries WHERE position = (SELECT max(position) FROM paddock_entries)");
  CHECK(local->lost_runs() == std::vector<std::string>{"job"});
  local->remove("job");
  CHECK(std::filesystem::is_empty(count.parent_path()));
}

TEST_CASE_METHOD(Ledger, "a decision is used once, and an id names one run") {
  const pd::RunState paused = approved(plain.run(agent, "go", options));
  (void)plain.resume(agent, pd::RunState::from_json(paused.to_json()), options);
  CHECK_ERROR(plain.resume(agent, paused, options), pd::StaleStateError, "has moved on");
  CHECK_ERROR(plain.run(agent, "go", options), pd::UserError, "another run named job");
  CHECK_ERROR(plain.resume(agent, "other", options), pd::RunNotFoundError, "no run 'other'");
  store->remove("job");
  CHECK_ERROR(plain.resume(agent, paused, options), pd::RunNotFoundError, "was removed");

  const pd::RunState unstored = approved(plain.run(agent, "go"));
  options.run_id = unstored.id();
  (void)plain.resume(agent, unstored, options);
  CHECK_THROWS_AS(plain.resume(agent, unstored, options), pd::StaleStateError);
  CHECK(store->load(unstored.id()).items().size() == 4);
}

TEST_CASE_METHOD(Ledger, "a run that is cancelled before its first step is in the store") {
  const std::stop_source stop;
  stop.request_stop();
  CHECK_THROWS_AS(plain.run(agent, "go", {.stop = stop.get_token(), .store = store, .run_id = "job"}),
                  pd::CancelledError);
  CHECK(store->summary("job").failure == pd::Failure::cancelled);
  CHECK(plain.resume(agent, "job", options).pending().size() == 1);
}

TEST_CASE_METHOD(Ledger, "whichever write of the journal fails, the run ends as an undisturbed one does") {
  enum class Way : std::uint8_t { crash, error_state, write_landed };
  const Way way = GENERATE(Way::crash, Way::error_state, Way::write_landed);
  const auto add = add_tool({.effect = pd::Effect::idempotent});
  const auto inner = pd::agent<"inner">({.model = playing({call_add(), call_add(), script::say("in")})}, add);
  const auto lead = pd::agent<"lead">({}, add, pd::as_tool<"inner">(inner, ""), pd::handoff<"next">);
  const pd::Team team{lead, pd::agent<"next">({}, add)};
  const pd::Runner runs{playing({call_add() + script::call("missing") + call_add(), delegate("inner"),
                                 script::call("transfer_to_next"), call_add(), script::say("ok")})};
  const auto whole = runs.run(team, "go");

  for (int writes = 1;; ++writes) {
    CAPTURE(writes);
    options.run_id = "run" + std::to_string(writes);
    options.conversation = std::make_shared<pd::InMemoryConversation>();
    store->writes_left = writes;
    store->last_write_lands = way == Way::write_landed;
    pd::RunState state;
    try {
      (void)runs.run(team, "go", options);
      CHECK(writes > 20);
      break;
    } catch (const pd::StoreError& error) {
      state = way == Way::error_state ? *error.state() : store->load(options.run_id);
    }
    store->writes_left = -1;
    (void)runs.resume(team, state, options);
    state = store->load(options.run_id);
    REQUIRE(outline(state.items()) == outline(whole.items()));
    // A failed run stores the results that it has, which may be ahead of an earlier call's.
    REQUIRE(std::ranges::is_permutation(outline(options.conversation->items()), outline(whole.items())));
    REQUIRE(state.usage().requests == whole.usage().requests);
  }
}

TEST_CASE_METHOD(Ledger, "a journal grows no faster than a reply's calls, or a nested run's turns") {
  const bool nested = GENERATE(false, true);
  const auto bytes_for = [&](std::size_t calls) {
    std::vector<script::Reply> replies(nested ? calls : 1);
    for (std::size_t i = 0; i < calls; ++i) replies[nested ? i : 0] = replies[nested ? i : 0] + call_add();
    replies.push_back(script::say("ok"));
    const auto adder = pd::agent<"adder">({.model = playing(replies)}, add_tool());
    const auto outer = pd::agent<"outer">({}, pd::as_tool<"adder">(adder, "", {.run = {.max_turns = 100}}));
    const pd::Runner runs{playing({delegate("adder"), script::say("ok")})};
    return journal_bytes(nested ? runs.run(outer, "go", {.store = store}).id()
                                : runs.run(adder, "go", {.store = store}).id());
  };
  CHECK(bytes_for(40) < 4 * bytes_for(10));
}

TEST_CASE_METHOD(Ledger, "a damaged journal is refused by its cause, stops garbage collection, and can be removed") {
  (void)plain.run(agent, "go", options);
  std::string cause;
  SECTION("cut short") {
    sql("UPDATE paddock_entries SET entry = substr(entry, 1, 200)");
    cause = "cut short";
    CHECK_FALSE(store->runs().at(0).readable);
  }
  SECTION("altered") {
    sql("UPDATE paddock_entries SET entry = replace(entry, 'awaiting_approval', 'approved')");
    cause = "altered";
  }
  SECTION("newer") {
    sql(R"(UPDATE paddock_entries SET entry = replace(entry, '"version":2', '"version":3'))");
    cause = "newer release";
  }
  SECTION("with a gap") {
    (void)plain.resume(agent, approved(store->load("job")), options);
    sql("DELETE FROM paddock_entries WHERE position = 5");
    cause = "entry of its journal is missing";
  }
  const Lines before = store->entries("job", pd::RunStore::all);
  CHECK_ERROR(plain.resume(agent, "job", options), pd::UnreadableRunError, cause);
  CHECK_ERROR(store->collect_garbage(), pd::UnreadableRunError, "holds the run job");
  CHECK(store->entries("job", pd::RunStore::all) == before);
  store->remove("job");
  CHECK(store->runs().empty());
}

TEST_CASE_METHOD(Ledger, "a state that would write to a conversation that it lacks is refused") {
  auto state = plain.run(agent, "go");
  state.data().outbox.push_back(state.items()[0]);
  CHECK_ERROR(pd::RunState::from_json(state.to_json()), pd::UnreadableRunError, "do not agree");
}

TEST_CASE_METHOD(Ledger, "a store is its owner's alone, and a key hides all of it") {
  const fs::path place = folder / "new/my runs";
  options.store = pd::local_run_store(place / "", {.key = key});
  (void)runner({shell("echo confidential > log"), script::say("ok")}).run(pd::sandbox_agent<"a">(), "go", options);
  constexpr auto others = fs::perms::group_all | fs::perms::others_all;
  CHECK((fs::status(place).permissions() & others) == fs::perms::none);
  for (const auto& entry : fs::recursive_directory_iterator(place)) {
    CAPTURE(entry.path());
    CHECK((entry.status().permissions() & others) == fs::perms::none);
    if (entry.is_regular_file()) CHECK(read_file(entry).find("confidential") == std::string::npos);
  }
  options.store.reset();  // reading its files has dropped SQLite's locks

  const pd::Secret wrong(std::string(32, 'x'));
  CHECK_ERROR(pd::local_run_store(place, {.key = wrong}), pd::StoreError, "wrong key");
  CHECK_ERROR(pd::local_run_store(place, {.key = wrong, .snapshots = pd::Snapshots()}), pd::StoreError, "key is wrong");
  CHECK_ERROR(pd::local_run_store(place, {.snapshots = pd::Snapshots()}), pd::StoreError, "no key was given");
  CHECK_ERROR(pd::local_run_store(folder / "runs", {.key = key, .snapshots = pd::Snapshots()}), pd::StoreError,
              "not encrypted");
  CHECK_ERROR(pd::local_run_store(place, {.key = std::string(pd::limits::min_snapshot_key_bytes - 1, 'k')}),
              pd::UserError, "at least");
  CHECK(pd::local_run_store(place, {.key = key})->load("job").output_text() == "ok");
  pd::detail::sqlite::Database(place / "runs.db").script("UPDATE paddock_entries SET entry = substr(entry, 2)");
  CHECK_ERROR(pd::local_run_store(place, {.key = key})->load("job"), pd::UnreadableRunError, "altered");
}

TEST_CASE_METHOD(Ledger, "a store that cannot be opened says why") {
  write_file(folder / "file", "");
  CHECK_ERROR(pd::local_run_store(folder / "file/runs"), pd::StoreError, "Not a directory");
  CHECK_ERROR(pd::local_run_store(""), pd::UserError, "empty name");
  sql("UPDATE paddock_formats SET version = 2");
  CHECK_ERROR(pd::local_run_store(folder / "runs"), pd::StoreError, "has version 2");
}

TEST_CASE_METHOD(Ledger, "a command that outlives the owner of a run does not hold its lock") {
  auto journal = store->own("job");
  const auto session = pd::open_sandbox(pd::UnixLocal({.folder = folder / "sandboxes"}));
  CHECK_THAT(session.exec("ls -l /proc/self/fd").out.text(), contains("/proc/") && !contains("runs.lock"));
  const auto sleeper = session.spawn(pd::Command::shell("sleep 600"));
  CHECK((store->owned("job") && !store->owned("other")));
  journal.reset();
  CHECK_FALSE(store->owned("job"));
}

/// All that a saved run says. A member that is null says no more than one that is absent, and the order of an
/// item's keys says nothing.
pd::Json content_of(const std::string& saved) {
  auto content = pd::Json::parse(saved).flatten().get<std::map<std::string, pd::Json>>();
  std::erase_if(content, [](const auto& member) {
    return member.second.is_null() || member.first == "/sha256" || member.first == "/version";
  });
  for (auto& [path, value] : content) {
    const pd::Json item = value.is_string() ? pd::Json::parse(value.get<std::string>(), nullptr, false) : pd::Json();
    if (item.contains("type")) value = item.dump();
  }
  return content;
}

TEST_CASE("version 1 of the run state and of the session state is read, and loses nothing") {
  const std::string text = read_file(golden / "state-1.json");
  const auto state = pd::RunState::from_json(text);
  CHECK(state.pending().at(0).agent == "helper");
  CHECK(audited<pd::audit::Decision>(state).at(0).by == "kim");
  CHECK(content_of(state.to_json()) == content_of(text));

  const auto json = pd::Json::parse(read_file(golden / "session-state-1.json"));
  const auto session = pd::SessionState::from_json(json);
  CHECK(session == pd::SessionState{"isolated", "5c1f0e7a9b3d2c4e6f8a1b0d", state.snapshot_id()});
  CHECK(session.to_json() == json);
}

TEST_CASE("version 2 of the run state is read, and written alike") {
  const std::string text = read_file(golden / "state-2.json");
  auto state = pd::RunState::from_json(text);
  CHECK(pd::Json::parse(state.to_json())["version"] == 2);
  CHECK(content_of(state.to_json()) == content_of(text));

  const pd::ScriptedModel model{script::say("Done.")};
  state.add_input("Go on.");
  pd::Runner<pd::UnixLocal>(model).resume(pd::sandbox_agent<"a">(), state,
                                          {.sandbox = {.session = pd::open_sandbox(pd::UnixLocal())}});
  CHECK_THAT(model.requests().at(0).instructions, contains("Use tabs.") && contains("on 2026-12-30."));
}

TEST_CASE("version 1 of the journal database is read, plain or encrypted") {
  const bool encrypted = GENERATE(false, true);
  const TempDir folder;
  fs::copy_file(golden / (encrypted ? "runs-encrypted-1.db" : "runs-1.db"), folder / "runs.db");
  const auto store =
      pd::local_run_store(folder.path(), {.key = encrypted ? key : pd::Secret(), .snapshots = pd::Snapshots()});
  CHECK(store->runs().at(0).pending.at(0).agent == "helper");
  CHECK(content_of(store->load("job").to_json()) == content_of(read_file(golden / "state-1.json")));
}

TEST_CASE("an entry of a running journal is read without its empty members") {
  const auto state = pd::RunState::from_json(read_file(golden / "running-2.json"));
  CHECK(state.status() == pd::RunStatus::running);
  CHECK(state.usage().requests == 1);
  CHECK(state.items().size() == 2);
}

TEST_CASE("both versions of the count of a journal's entries are read") {
  const TempDir folder;
  fs::copy(golden / GENERATE("known-1", "known-2"), folder / "runs.known");
  const pd::detail::KnownRuns known(folder / "runs.known");
  CHECK(known.lost([](std::string_view) { return 30U; }).empty());
  CHECK(known.lost([](std::string_view) { return 29U; }) == Lines{"job"});
}

}  // namespace recovery::journals
