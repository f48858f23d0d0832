#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/sandbox/cloud_storage.hpp>
#include <paddock/detail/stores/cloud/copy_record.hpp>
#include <paddock/detail/stores/cloud/rclone.hpp>
#include <paddock/detail/stores/s3/s3_signature.hpp>

#include "cloud/site.hpp"
#include "support/bwrap.hpp"

namespace cloud_test {
namespace {

/// Runs rclone on a place's configuration, in a network namespace that leads nowhere.
std::string rclone_offline(const pd::detail::RcloneRemote& remote, const std::vector<std::string>& arguments) {
  const support::TempDir temp;
  const std::string bwrap = support::bwrap;
  support::write_file(temp / "rclone", "#!/bin/sh\nexec '" + bwrap + "' --dev-bind / / --unshare-net rclone \"$@\"\n");
  fs::permissions(temp / "rclone", fs::perms::owner_all);
  const pd::detail::cloud::WorkFolder folder(temp.path(), "", "", {});
  const pd::detail::cloud::Rclone rclone(temp / "rclone", remote, folder);
  return read_all(rclone.output_of("examine", arguments, {}));
}

pd::S3Bucket nowhere(const std::string& prefix = "", const char* secret = "secret") {
  return {.name = "room", .prefix = prefix, .endpoint = "http://127.0.0.1:1", .credentials = {"id", secret}};
}

}  // namespace

TEST_CASE_METHOD(Workplace, "A container on Azurite is read and written", "[acceptance]") {
  support::require_program("rclone");
  const support::TempDir data;
  const std::string key = pd::detail::to_base64("the key of the test account");
  const std::string port = std::to_string(support::free_port());
  pd::AzureContainer container{
      .account = "test", .name = "room", .prefix = "a b", .key = key, .endpoint = "http://127.0.0.1:" + port + "/test"};
  const support::LocalService azurite(
      {"env", "AZURITE_ACCOUNTS=test:" + key, "node", support::node_package("azurite") / "dist/src/blob/main.js",
       "--blobHost", "127.0.0.1", "--blobPort", port, "--location", data.path(), "--silent", "--disableTelemetry",
       "--skipApiVersionCheck"},
      [&] { return support::answers(container.endpoint); });
  CHECK(cloud_error_of([&] { (void)open(Way::copy, container); }).kind() == pd::CloudError::Kind::missing);
  {
    auto remote = pd::detail::rclone_remote(container);
    remote.settings.erase("no_check_container");
    const pd::detail::cloud::WorkFolder folder(work.path(), "", "", {});
    pd::detail::cloud::Rclone("rclone", remote, folder).run("make", {"mkdir", "cloud:room"}, {});
  }

  const pd::Session copied = open(Way::copy, container, true);
  shell(copied, "echo one > data/log; echo old > data/old");
  copied.close();
  const pd::Session mounted = open(Way::mount, container, true);
  shell(mounted, "echo two >> data/log; rm data/old");
  mounted.close();
  CHECK(shell(open(Way::mount, container), "ls data; cat data/log") == "log\none\ntwo\n");

  // An account SAS, as "Create an account SAS" in Azure's reference specifies it.
  const std::string signature = pd::detail::to_base64(
      pd::detail::hmac_sha256("the key of the test account", "test\nrl\nb\nco\n\n2099-01-01\n\n\n2019-12-12\n").view());
  const std::string fields = "?sv=2019-12-12&ss=b&srt=co&sp=rl&se=2099-01-01&sig=";
  pd::AzureContainer shared = container;
  shared.key = {};
  shared.sas_token = fields + pd::detail::percent_encode(signature);
  CHECK(open(Way::copy, shared).read("data/log") == "one\ntwo\n");
  shared.sas_token = fields + "d3Jvbmc";
  const pd::CloudError error = cloud_error_of([&] { (void)open(Way::copy, shared); });
  CHECK(error.kind() == pd::CloudError::Kind::credentials);
  CHECK_THAT(error.what(), !contains("d3Jvbmc"));

  container.key = pd::detail::to_base64("another key");
  CHECK(cloud_error_of([&] { (void)open(Way::mount, container); }).kind() == pd::CloudError::Kind::credentials);
  check_nothing_is_left();
}

TEST_CASE("rclone accepts the configuration of R2, GCS and Box, and knows each setting") {
  support::require_program("rclone");
  using pd::detail::rclone_remote;
  const std::string account = R"({"type": "service_account",
    "client_email": "a@b.invalid", "private_key": "unused", "token_uri": "http://127.0.0.1:1/"})";
  const std::vector remotes{rclone_remote(pd::r2_bucket("0123abcd", "room", {"id", "secret", "token"})),
                            rclone_remote(pd::GcsBucket{.name = "room", .service_account = account}),
                            rclone_remote(pd::GcsBucket{.name = "room", .access_token = "token\r\n"}),
                            rclone_remote(pd::GcsBucket{.name = "room"}),
                            rclone_remote(pd::BoxFolder{.folder_id = "12", .access_token = "token"})};
  CHECK(remotes[0].settings.at("provider") == "Cloudflare");
  CHECK(remotes[3].settings.at("anonymous") == "true");
  const auto providers = pd::Json::parse(rclone_offline({}, {"config", "providers"}));
  const auto named = [](const pd::Json& list, const std::string& name) {
    return std::ranges::find_if(list, [&](const pd::Json& item) { return item.at("Name") == name; });
  };
  for (const auto& remote : remotes) {
    CAPTURE(remote.url);
    CHECK_THAT(rclone_offline(remote, {"backend", "features", "cloud:" + remote.root}), contains("\"Features\""));
    const pd::Json& options = named(providers, remote.settings.at("type"))->at("Options");
    for (const auto& [name, value] : remote.settings) CHECK((name == "type" || named(options, name) != options.end()));
    for (const auto& [name, value] : remote.secrets) CHECK((named(options, name) != options.end()));
  }
}

TEST_CASE("A bad place is refused when the manifest is made") {
  const auto check = [](const auto& place) { return pd::cloud_copy("data", place); };
  CHECK_ERROR(check(pd::S3Bucket{.name = "a,b=c:d"}), pd::UserError, "the bucket's name");
  CHECK_ERROR(check(nowhere("a/../b")), pd::UserError, "the prefix");
  CHECK_ERROR(check(nowhere("", "a\nb")), pd::UserError, "control character");
  CHECK_ERROR(check(pd::GcsBucket{.name = "b", .service_account = "key.json"}), pd::UserError, "JSON text");
  CHECK_ERROR(check(pd::GcsBucket{.name = "b", .service_account = R"({"type":"external_account"})"}), pd::UserError,
              "JSON text");
  CHECK_ERROR(check(pd::AzureContainer{.account = "a.invalid/", .name = "b"}), pd::UserError, "the storage account");
  CHECK_ERROR(check(pd::AzureContainer{.account = "a", .name = "b", .key = "k", .sas_token = "t"}), pd::UserError,
              "both");
  CHECK_ERROR(check(pd::BoxFolder{}), pd::UserError, "access token");
  CHECK_ERROR(check(pd::BoxFolder{.folder_id = "x", .access_token = "t"}), pd::UserError, "number");

  CHECK_ERROR(pd::Manifest{pd::cloud_mount(".", nowhere())}, pd::UserError, "a folder of its own");
  CHECK_ERROR(pd::Manifest(pd::cloud_mount("a", nowhere()), pd::file("a/b", "")), pd::UserError,
              "in the cloud storage");
  CHECK_ERROR(pd::Manifest(pd::mount("a", "/srv"), pd::cloud_copy("a/b", nowhere())), pd::UserError, "in the mount");
  const pd::ManifestSpec mounted{.entries = {pd::cloud_mount("a", nowhere())}};
  CHECK_ERROR(pd::open_sandbox(pd::UnixLocal{}, mounted), pd::UserError, "needs mounts");
  CHECK_ERROR(pd::add_entries(pd::open_sandbox(pd::UnixLocal{}), {check(nowhere())}), pd::UserError, "live sandbox");
}

TEST_CASE("A manifest's hash covers the place but not its credentials") {
  const auto hash = [](const pd::Entry& entry) { return pd::ManifestSpec{.entries = {entry}}.hash(); };
  const std::string usual = hash(pd::cloud_mount("a", nowhere()));
  CHECK(hash(pd::cloud_mount("a", nowhere("", "renewed"))) == usual);
  CHECK(hash(pd::cloud_mount("a", nowhere("other"))) != usual);
  CHECK(hash(pd::cloud_mount("a", nowhere(), {.writable = true})) != usual);
  CHECK(hash(pd::cloud_copy("a", nowhere())) != usual);
  CHECK(pd::Manifest{pd::cloud_mount("a", nowhere())}.spec().describe() ==
        "The workspace starts with:\n- a/ (cloud storage, read-only)\n");
}

TEST_CASE("What rclone reports is bounded") {
  const support::TempDir temp;
  const pd::detail::cloud::WorkFolder folder(temp.path(), "", "", {});
  support::write_file(temp / "rclone", "#!/bin/sh\nhead -c 1000000 /dev/zero >&2\n");
  fs::permissions(temp / "rclone", fs::perms::owner_all);
  const auto process = pd::detail::cloud::Rclone(temp / "rclone", {}, folder).start({});
  support::wait_until([&] { return process->wait(0).has_value(); });
  CHECK(process->take_log().size() == pd::limits::rclone_log_bytes);
}

TEST_CASE("The record of a copy opens, unless it is newer") {
  std::string bytes = support::read_file(PADDOCK_SOURCE_DIR "/tests/cloud/golden/copy-1");
  CHECK(pd::detail::cloud::decode_record(bytes) ==
        pd::detail::cloud::CopyRecord{{"deep/a.txt", {pd::detail::sha256("alpha\n"), "6 1 2"}}});
  bytes.resize(bytes.size() - 32);
  bytes[7] = 2;
  bytes += pd::detail::sha256(bytes).view();
  CHECK_ERROR(pd::detail::cloud::decode_record(bytes), pd::StoreError, "newer paddock");
}

TEST_CASE("A staging folder is taken over by the sandbox that its owner file names, unless that is newer") {
  support::require_program("rclone");
  const std::string golden = support::read_file(PADDOCK_SOURCE_DIR "/tests/cloud/golden/owner-1");
  const support::TempDir temp;
  const fs::path left = [&] {
    const pd::detail::cloud::WorkFolder folder(temp.path(), "", "", {});
    support::write_file(folder.path() / "unsent/a.txt", "alpha\n");
    return folder.path();
  }();
  // A link that does not take the folder over makes its own beside it.
  const auto takes_over = [&](const std::string& path, std::string_view sandbox_id) {
    const pd::Entry entry = pd::cloud_copy(path, nowhere(), {.writable = true, .folder = temp.path()});
    const auto link = std::get<pd::source::Mount>(entry.source).cloud->link(entry, {}, sandbox_id, {});
    return std::distance(fs::directory_iterator(left.parent_path()), fs::directory_iterator()) == 1;
  };
  const std::string id = "0123456789abcdef01234567";
  support::write_file(left / "owner", golden);
  CHECK(takes_over("data", id));
  CHECK_FALSE(takes_over("other", id));
  CHECK_FALSE(takes_over("data", "76543210fedcba9876543210"));
  support::write_file(left / "owner", "2" + golden.substr(1));
  CHECK_FALSE(takes_over("data", id));
  CHECK(support::read_file(left / "unsent/a.txt") == "alpha\n");
}

}  // namespace cloud_test
