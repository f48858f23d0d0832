#include <csignal>

#include <paddock/detail/stores/cloud/cloud_mount.hpp>
#include <paddock/paddock.hpp>
#include <paddock/stores/local_runs.hpp>
#include <paddock/stores/local_snapshots.hpp>
#include <paddock/stores/s3_store.hpp>

#include "cloud/relay.hpp"
#include "cloud/site.hpp"
#include "support/agents.hpp"
#include "support/model_server.hpp"

namespace cloud_test {
namespace {

using Fault = pd::CloudError::Kind;

script::Reply run_command(const std::string& command) {
  return script::call("exec_command", pd::Json{{"cmd", command}}.dump());
}

bool refuse_uploads(const support::ReceivedRequest& request, support::Peer& peer) {
  if (request.method == "PUT") peer.respond(403, s3_error("AccessDenied"));
  return request.method == "PUT";
}

}  // namespace

TEST_CASE_METHOD(Site, "A bucket is read-only by default, and its credentials stay outside") {
  const Way way = GENERATE(Way::mount, Way::copy);
  const pd::Session session = open(way, room);
  CHECK(shell(session, "cat data/a.txt 'data/deep/b é.txt'; ls data") == "alpha\nbeta\na.txt\ndeep\n");
  CHECK(session.read("data/a.txt") == "alpha\n");
  CHECK_ERROR(session.write("data/new", "x"), pd::PathError, "read-only");
  CHECK(session.exec("echo x > data/a.txt").ok() == (way == Way::copy));

  std::string seen = shell(session, "env; cat /proc/mounts /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>&1; true");
  seen += session.manifest().describe();
  CHECK(processes().empty() == (way == Way::copy));
  for (const auto& process : processes()) seen += text_of_file(process / "cmdline");
  for (const auto& file : files_in(work.path())) seen += text_of_file(work / file);
  CHECK_THAT(seen, !contains(support::S3Server::secret_access_key) && !contains(support::S3Server::access_key_id));

  session.close();
  CHECK(object("a.txt") == "alpha\n");
  check_nothing_is_left();
}

TEST_CASE_METHOD(Site, "What is written reaches the bucket before the sandbox closes", "[acceptance]") {
  const pd::Session session = open(GENERATE(Way::mount, Way::copy), room, true);
  shell(session, "cd data; echo more >> a.txt; mkdir out; head -c 3000000 /dev/zero > out/large; : > out/empty");
  session.write("data/out/-x $(y); *.txt", "odd");
  session.flush();
  CHECK(object("a.txt") == "alpha\nmore\n");
  CHECK(object("out/large").size() == 3'000'000);
  CHECK(fs::exists(s3.file("room/out/empty")));
  CHECK(object("out/-x $(y); *.txt") == "odd");

  pd::s3_store(room)->put("theirs", "from elsewhere");
  shell(session, "cd data; rm out/-x* deep/b*; mv a.txt moved.txt; sed -i s/more/less/ moved.txt");
  shell(session, "exec 3> data/held; echo open >&3; sleep 1000 >/dev/null 2>&1 &");
  session.close();
  CHECK(object("moved.txt") == "alpha\nless\n");
  CHECK(object("held") == "open\n");
  auto left = files_in(s3.file("room"));
  std::ranges::sort(left);
  CHECK(left == std::vector<std::string>{"held", "moved.txt", "out/empty", "out/large", "theirs"});
  check_nothing_is_left();
}

TEST_CASE_METHOD(Site, "A flush does not wait for a file that a command keeps open") {
  const pd::Session session = open(Way::mount, room, true);
  shell(session, "echo done > data/closed; exec 3> data/log; echo open >&3; sleep 1000 >/dev/null 2>&1 &");
  session.flush();
  CHECK(object("closed") == "done\n");
  session.stop();
  CHECK(object("log") == "open\n");
  CHECK(shell(session, "cat data/log") == "open\n");
}

TEST_CASE_METHOD(Site, "A copy works through file calls alone, and sends only what has changed") {
  Relay relay(s3);
  const pd::Manifest manifest{pd::cloud_copy("data", relay.bucket("room"), {.writable = true, .folder = work.path()}),
                              pd::PathPolicy{.denied = {"data/deep"}}};
  const pd::Session session = pd::open_sandbox(support::Remote{}, manifest);
  CHECK(shell(session, "ls data") == "a.txt\n");
  relay.take_requests();
  shell(session, "touch data/a.txt; ln -s /etc/passwd data/link");
  session.flush();
  CHECK(relay.take_requests().empty());

  shell(session, "printf 1 > 'data/two\nlines'; echo ALPHA > data/a.txt");
  session.flush();
  CHECK(object("a.txt") == "ALPHA\n");
  CHECK(files_in(s3.file("room")).size() == 3);
  shell(session, "rm data/two*");
  session.flush();
  CHECK(files_in(s3.file("room")).size() == 2);

  shell(session, "mv data elsewhere");
  session.flush();
  CHECK(object("a.txt") == "ALPHA\n");
  session.write("data/report", "new");
  session.flush();
  CHECK(object("report") == "new");
  CHECK(files_in(s3.file("room")).size() == 2);
  shell(session, "rm -r data");
  CHECK_ERROR(session.close(), pd::CloudError, "'data' is gone");
  CHECK(files_in(s3.file("room")).size() == 2);
}

TEST_CASE_METHOD(Site, "However a copy's files are removed, their objects go, and others' stay") {
  support::write_file(s3.file("room/theirs"), "as copied\n");
  const pd::Session session = pd::open_sandbox(pd::UnixLocal{}, {.entries = {entry(Way::copy, "data", room, true)}});
  CHECK(shell(session, "ls -A data") == "a.txt\ndeep\ntheirs\n");
  support::write_file(s3.file("room/theirs"), "AS COPIED\n");
  support::write_file(s3.file("room/deep/added"), "by another\n");
  // The last does what `rsync --delete` does.
  const std::string replace =
      GENERATE("rm -r data; mkdir data", "mv data old; mkdir data", "find data -mindepth 1 -delete");
  shell(session, replace + "; echo new > data/report");
  session.flush();
  CHECK(object("report") == "new\n");
  CHECK(object("theirs") == "AS COPIED\n");
  CHECK(object("deep/added") == "by another\n");
  CHECK(files_in(s3.file("room")).size() == 3);
  CHECK(pd::take_warnings(session) ==
        std::vector<std::string>{
            "'data/theirs' is not removed from cloud storage, since someone else has changed it there"});

  shell(session, "rm data/report");
  session.close();
  CHECK(files_in(s3.file("room")).size() == 2);
}

TEST_CASE_METHOD(Site, "A copy reports what it cannot carry, and uploads what a command has shut") {
  const pd::Session session = pd::open_sandbox(pd::UnixLocal{}, {.entries = {entry(Way::copy, "data", room, true)}});
  shell(session,
        "cd data; ln -sf deep a.txt; mkfifo pipe; truncate -s 2G holes; mkdir empty; echo new > deep/c; chmod 0 deep/c "
        "deep . ..");
  session.stop();
  const auto left_out = [](const std::string& name, const std::string& reason) {
    return "'data/" + name + "' is not uploaded to cloud storage, since " + reason;
  };
  CHECK(pd::take_warnings(session) == std::vector{left_out("a.txt", "it is a symbolic link"),
                                                  left_out("holes", "its holes would be stored as zeros"),
                                                  left_out("pipe", "it is a FIFO, a socket or a device"),
                                                  left_out("empty", "it is an empty folder")});
  CHECK(object("a.txt") == "alpha\n");
  CHECK(object("deep/c") == "new\n");
  CHECK(files_in(s3.file("room")).size() == 3);
}

TEST_CASE_METHOD(Site, "A file that is removed after its upload failed loses its object") {
  Relay relay(s3);
  const pd::Session session = open(Way::copy, relay.bucket("room"), true);
  relay.meddle(refuse_uploads);
  shell(session, "echo changed > data/a.txt");
  CHECK_THROWS_AS(session.flush(), pd::CloudError);
  relay.meddle({});
  shell(session, "rm data/a.txt");
  session.close();
  CHECK(files_in(s3.file("room")) == std::vector<std::string>{"deep/b é.txt"});
}

TEST_CASE_METHOD(Site, "A copy's folder that was emptied while no session was open loses its objects") {
  const pd::ManifestSpec manifest{.entries = {entry(Way::copy, "data", room, true)}};
  const pd::Session first = pd::open_sandbox(pd::UnixLocal{}, manifest);
  const pd::SessionState state = first.persist();
  const fs::path workspace = first.root();
  first.close();
  support::shell_in(workspace, "rm -r data; mkdir data");
  pd::Session::attach(pd::UnixLocal{}, state, manifest).discard();
  CHECK(files_in(s3.file("room")).empty());
}

TEST_CASE_METHOD(Site, "A copy of an empty place is an empty folder, whose later removals count") {
  pd::S3Bucket empty = room;
  empty.prefix += "/empty";
  const pd::Session session = pd::open_sandbox(pd::UnixLocal{}, {.entries = {entry(Way::copy, "data", empty, true)}});
  session.flush();
  CHECK(session.exec("ls -A data").out.text().empty());
  shell(session, "echo a > data/a; echo b > data/b");
  session.flush();
  shell(session, "rm data/a");
  session.close();
  CHECK(files_in(s3.file("room/empty")).size() == 1);
}

TEST_CASE_METHOD(Site, "Emptying a copy's folder removes its objects") {
  const pd::Session session = pd::open_sandbox(pd::UnixLocal{}, {.entries = {entry(Way::copy, "data", room, true)}});
  shell(session, GENERATE("rm -r data/*", "find data -type f -delete"));
  session.close();
  CHECK(files_in(s3.file("room")).empty());
}

TEST_CASE_METHOD(Site, "A flush of a mount gives up past its limits, and keeps the data") {
  namespace cloud = pd::detail::cloud;
  require_fuse();
  const bool stalls = GENERATE(true, false);
  Relay relay(s3);
  relay.meddle([](const support::ReceivedRequest& request, support::Peer& peer) {
    if (request.method == "PUT") peer.stall();
    return request.method == "PUT";
  });
  const pd::Session session = pd::open_sandbox(pd::UnixLocal{});
  {
    cloud::WorkFolder folder(work.path(), "", "", {});
    cloud::Rclone rclone("rclone", pd::detail::rclone_remote(relay.bucket("room")), folder);
    cloud::FlushLimits bounds;
    (stalls ? bounds.max_time : bounds.queue_time) = pd::Duration(300);
    cloud::Mount mount(std::move(folder), std::move(rclone), true, {}, bounds);
    std::ofstream file(mount.host() / "new");
    file << "precious" << std::flush;
    if (stalls) file.close();
    CHECK_ERROR(mount.flush(session.driver(), cloud::Mount::Commands::stopped, {}), pd::CloudError,
                stalls ? "it takes too long" : "has not queued them");
  }
  CHECK(std::ranges::count(files_in(work.path()), "precious", [&](auto& file) { return text_of_file(work / file); }) ==
        1);
}

TEST_CASE_METHOD(Site, "A copy that has no record of its sandbox is compared with the cloud") {
  const pd::Session first = pd::open_sandbox(
      pd::UnixLocal{}, pd::Manifest{pd::file("data/report", "unsent"), pd::file("data/a.txt", "not that object")});
  const pd::SessionState state = first.persist();
  first.close();
  const pd::Session second =
      pd::Session::attach(pd::UnixLocal{}, state, {.entries = {entry(Way::copy, "data", room, true)}});
  second.remove("data/a.txt");
  second.discard();
  CHECK(object("report") == "unsent");
  CHECK(object("a.txt") == "alpha\n");
  CHECK(object("deep/b é.txt") == "beta\n");
}

TEST_CASE_METHOD(Site, "A copy uploads what it can read, and keeps the sandbox that has the rest") {
  const auto refuse = [](const fs::path& path) {
    if (path.filename() == "a.txt") throw pd::SandboxError("cannot read 'data/a.txt'");
  };
  const pd::Session session =
      pd::open_sandbox(support::Remote{.before_read = refuse}, {.entries = {entry(Way::copy, "data", room, true)}});
  shell(session, "echo changed > data/a.txt; echo done > data/report");
  const fs::path workspace = session.root();
  const std::string id = session.id();  // NOLINT(performance-unnecessary-copy-initialization): it outlasts `close`
  CHECK_ERROR(session.close(), pd::CloudError, "'data/a.txt' (1 left out). The sandbox " + id + " is kept");
  CHECK(object("report") == "done\n");
  CHECK(object("a.txt") == "alpha\n");
  CHECK(text_of_file(workspace / "data/a.txt") == "changed\n");
  pd::Session::attach(pd::UnixLocal{}, {.backend = std::string(pd::UnixLocal::name), .id = id}).discard();
}

TEST_CASE_METHOD(Site, "An old rclone, and a work folder that commands could see, are refused") {
  const support::TempDir folder;
  support::write_file(folder / "rclone", "#!/bin/sh\necho rclone v1.68.2\n");
  fs::permissions(folder / "rclone", fs::perms::owner_all);
  const pd::Entry old = pd::cloud_copy("data", room, {.rclone = folder / "rclone", .folder = work.path()});
  CHECK_ERROR(pd::open_sandbox(pd::UnixLocal{}, {.entries = {old}}), pd::CloudError, "1.69 or later");

  const pd::Entry copy = entry(Way::copy, "data", room);
  CHECK_ERROR(pd::open_sandbox(pd::Isolated{}, pd::Manifest(copy, pd::grant(work.path()))), pd::UserError,
              "could see it");
  CHECK_ERROR(pd::open_sandbox(pd::Isolated{}, pd::Manifest(copy, pd::mount("m", work.path()))), pd::UserError,
              "could see it");
  check_nothing_is_left();
}

TEST_CASE_METHOD(Site, "A prefix stays text") {
  const std::string prefix = "-a $(touch x); `b` \"c\" 'd' {e},f:g=*%41";
  support::write_file(s3.file(prefix + "/note"), "found");
  CHECK(open(GENERATE(Way::mount, Way::copy), s3.bucket(prefix)).read("data/note") == "found");
}

TEST_CASE_METHOD(Site, "Cloud storage stays out of snapshots and diffs, and comes back from the manifest") {
  const pd::ManifestSpec manifest{.entries = {entry(GENERATE(Way::mount, Way::copy), "in/data", room, true)}};
  const pd::Session session = pd::open_sandbox(pd::Isolated{}, manifest);
  shell(session, "echo new > in/data/new; echo own > own");
  CHECK(support::summary(pd::changes(session)) == "A own");

  const support::TempDir folder;
  const pd::Snapshots snapshots = pd::local_snapshots(folder / "store");
  const std::string id = snapshots.take(session).id;
  CHECK(object("new") == "new\n");
  snapshots.export_to(id, folder / "out");
  CHECK(files_in(folder / "out") == std::vector<std::string>{"own"});
  CHECK(shell(snapshots.open(pd::Isolated{}, id, manifest), "cat own in/data/new") == "own\nnew\n");
  snapshots.roll_back(session, id);
  CHECK(session.read("in/data/a.txt") == "alpha\n");
}

TEST_CASE_METHOD(Site, "A run flushes when it pauses, and has its cloud storage again when it resumes") {
  const pd::ManifestSpec manifest{.entries = {entry(GENERATE(Way::mount, Way::copy), "data", room, true)}};
  const auto gate = pd::tool<"gate">("", [] { return "passed"; }, {.needs_approval = true});
  const auto agent = pd::sandbox_agent<"a">({}, pd::Shell{}, gate);
  const support::TempDir folder;
  const pd::RunOptions options{.store = pd::local_run_store(folder / "runs")};
  std::string id;
  {
    const pd::Runner<pd::Isolated> runner{pd::ScriptedModel{run_command("echo one > data/log"), script::call("gate")},
                                          manifest};
    const auto paused = runner.run(agent, "go", options);
    REQUIRE(paused.paused());
    CHECK(object("log") == "one\n");
    id = paused.id();
  }
  check_nothing_is_left();
  for (const auto& file : files_in(folder.path())) {
    CHECK(text_of_file(folder / file).find(support::S3Server::secret_access_key) == std::string::npos);
  }

  pd::RunState state = options.store->load(id);
  state.approve(state.pending().at(0).id);
  const pd::Runner<pd::Isolated> runner{
      pd::ScriptedModel{run_command("echo two >> data/log; rm data/a.txt"), script::say("ok")}, manifest};
  const auto result = runner.resume(agent, state, options);
  CHECK(object("log") == "one\ntwo\n");
  CHECK(!fs::exists(s3.file("room/a.txt")));
}

TEST_CASE_METHOD(Site, "A failed upload is an error, and its data is kept and sent later") {
  const Way way = GENERATE(Way::mount, Way::copy);
  Relay relay(s3);
  pd::S3Bucket bucket = relay.bucket("room");
  const pd::Session session = open(way, bucket, true);
  const pd::SessionState state = session.persist();
  relay.meddle(refuse_uploads);
  shell(session, "echo precious > data/new");
  const pd::CloudError error = cloud_error_of([&] { session.close(); });
  CHECK(error.kind() == Fault::upload);
  CHECK_THAT(error.what(), contains("AccessDenied") && contains("is kept in '" + work.path().native()));
  CHECK(processes().empty());
  open(way, room).close();  // which sweeps
  CHECK(std::ranges::count(files_in(work.path()), "precious\n",
                           [&](auto& file) { return text_of_file(work / file); }) == 1);

  relay.meddle({});
  bucket.credentials.session_token = "renewed";
  pd::Session::attach(pd::Isolated{}, state, {.entries = {entry(way, "data", bucket, true)}}).discard();
  CHECK(object("new") == "precious\n");
  check_nothing_is_left();
}

TEST_CASE_METHOD(Site, "A run whose upload fails does not count as completed") {
  Relay relay(s3);
  relay.meddle(refuse_uploads);
  const pd::ManifestSpec manifest{.entries = {entry(Way::copy, "data", relay.bucket("room"), true)}};
  const pd::Runner<pd::Isolated> runner{pd::ScriptedModel{run_command("echo x > data/new"), script::say("ok")},
                                        manifest};
  CHECK_ERROR(runner.run(pd::sandbox_agent<"a">({}), "go"), pd::CloudError, "cannot upload");
}

TEST_CASE_METHOD(Site, "Wrong credentials, a missing bucket and an unreachable one leave no mount or process") {
  const Way way = GENERATE(Way::mount, Way::copy);
  const auto fault_with = [&](const pd::S3Bucket& bucket) {
    const pd::CloudError error = cloud_error_of([&] { (void)open(way, bucket, true); });
    CHECK_THAT(error.what(), contains("s3://") && !contains(bucket.credentials.secret_access_key.reveal()));
    check_nothing_is_left();
    INFO(error.what());
    CHECK(error.kind() != Fault::other);
    return error.kind();
  };
  pd::S3Bucket bucket = room;
  bucket.credentials.secret_access_key = "wrong-key";
  CHECK(fault_with(bucket) == Fault::credentials);
  bucket = room;
  bucket.name = "no-such-bucket";
  CHECK(fault_with(bucket) == Fault::missing);
  s3.stop();
  CHECK(fault_with(room) == Fault::unreachable);
}

TEST_CASE_METHOD(Site, "Without rclone or FUSE, the error says what to do") {
  const pd::Entry copy = pd::cloud_copy("data", room, {.rclone = work / "absent", .folder = work.path()});
  CHECK(cloud_error_of([&] { (void)pd::open_sandbox(pd::UnixLocal{}, {.entries = {copy}}); }).kind() ==
        Fault::no_rclone);

  const support::TempDir programs;
  support::write_file(programs / "rclone", "#!/bin/sh\necho rclone v1.69.0\n");
  fs::permissions(programs / "rclone", fs::perms::owner_all);
  const pd::Entry mount = pd::cloud_mount("data", room, {.folder = work.path()});
  const support::ScopedVariable path("PATH", programs.path());
  const pd::CloudError error = cloud_error_of([&] { (void)pd::open_sandbox(pd::Isolated{}, {.entries = {mount}}); });
  CHECK(error.kind() == Fault::no_fuse);
  CHECK_THAT(error.what(), contains("cloud_copy"));
  check_nothing_is_left();
}

TEST_CASE_METHOD(Site, "If rclone dies, its mount goes and the files that it held are reported") {
  Relay relay(s3);
  relay.meddle(refuse_uploads);
  const pd::Session session = open(Way::mount, relay.bucket("room"), true);
  shell(session, "echo precious > data/new");
  for (const auto& process : processes()) {
    if (text_of_file(process / "comm") == "rclone\n") ::kill(std::stoi(process.filename()), SIGKILL);
  }
  support::wait_until([&] { return processes().empty(); });
  CHECK(!has_mount());
  CHECK_ERROR(session.close(), pd::CloudError, "rclone has ended");
}

TEST_CASE_METHOD(Site, "The data room example writes its report, and leaves nothing if it is killed", "[acceptance]") {
  const pd::Session host = pd::open_sandbox(pd::UnixLocal{});
  const auto example = [&](const support::ModelServer& model, const std::string& flag) {
    pd::Command command{.argv = {PADDOCK_BINARY_DIR "/bin/data_room", s3.url("room"), s3.url("reports"), flag},
                        .env = s3.variables(),
                        .merge_output = true};
    command.env.insert({{"OPENAI_BASE_URL", model.url()}, {"TMPDIR", work.path()}});
    return command;
  };
  SECTION("to its end") {
    const std::string flag = GENERATE("What is in a.txt?", "--copy");
    if (flag != "--copy") require_fuse();
    const support::ModelServer model{
        run_command("cat documents/a.txt > reports/report.md"),
        script::say(
            R"({"findings":[{"claim":"It says alpha","source":"documents/a.txt"},{"claim":"No","source":"x"}]})")};
    CHECK_THAT(host.exec(example(model, flag)).out.text(),
               contains("- It says alpha (documents/a.txt)\n- No (x: no such file)\nThe report is"));
    CHECK(text_of_file(s3.file("reports/report.md")) == "alpha\n");
  }
  SECTION("killed") {
    require_fuse();
    const support::ModelServer model{run_command("touch reports/begun; sleep 1000"), run_command("sleep 1000")};
    pd::Command command = example(model, "Wait.");
    command.argv.insert(command.argv.begin(), {"sh", "-c", "echo $$ > pid; exec \"$@\"", "sh"});
    const pd::Process process = host.spawn(command);
    support::wait_until([&] { return fs::exists(s3.file("reports/begun")); });
    REQUIRE(has_mount());
    ::kill(std::stoi(host.read("pid")), SIGKILL);
    support::wait_until([&] { return processes().empty() && !has_mount(); });
  }
}

}  // namespace cloud_test
