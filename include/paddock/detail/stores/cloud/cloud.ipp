#pragma once

#include <paddock/stores/cloud.hpp>

#include <atomic>

#include <paddock/core/json.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/detail/stores/cloud/cloud_copy.hpp>
#include <paddock/detail/stores/cloud/cloud_mount.hpp>

namespace paddock::detail {
namespace cloud {

class Storage final : public CloudStorage {
 public:
  Storage(RcloneRemote remote, CloudOptions options) : remote_(std::move(remote)), options_(std::move(options)) {
    if (!options_.folder.empty()) options_.folder = std::filesystem::absolute(options_.folder);
    if (options_.rclone.has_parent_path()) options_.rclone = std::filesystem::absolute(options_.rclone);
    if (!remote_.ca_file.empty()) remote_.ca_file = std::filesystem::absolute(remote_.ca_file);
  }

  [[nodiscard]] std::string location() const override {
    const auto endpoint = remote_.settings.find("endpoint");
    return endpoint == remote_.settings.end() ? remote_.url : concat({remote_.url, " at ", endpoint->second});
  }

  [[nodiscard]] std::unique_ptr<CloudLink> link(const Entry& entry, const ManifestSpec& manifest,
                                                std::string_view sandbox_id,
                                                const std::stop_token& stop) const override {
    const bool copied = std::get<source::Mount>(entry.source).copied;
    const std::string purpose = concat({copied ? "copy\n" : "mount\n", location(), "\n", entry.path});
    WorkFolder folder(options_.folder, purpose, options_.writable ? sandbox_id : "", stop);
    refuse_if_exposed(folder.path().parent_path(), manifest);
    Rclone rclone(options_.rclone, remote_, folder);
    if (!version_checked_) rclone.check_version(stop);
    version_checked_ = true;
    if (copied)
      return std::make_unique<Copy>(std::move(folder), std::move(rclone), entry, manifest.policy, sandbox_id.empty());
    return std::make_unique<Mount>(std::move(folder), std::move(rclone), options_.writable, stop);
  }

 private:
  /// Commands must not see `base`, which holds other sandboxes' files and the sockets that control rclone.
  static void refuse_if_exposed(const std::filesystem::path& base, const ManifestSpec& manifest) {
    const auto check = [&](const std::filesystem::path& exposed) {
      std::error_code missing;
      const auto real = std::filesystem::canonical(exposed, missing);
      if (missing || !is_within(base.native(), real.native())) return;
      throw UserError(
          concat({"cannot keep cloud mounts in '", printable(base.native()),
                  "': commands could see it through a mount or a grant. Choose another place with `folder`"}));
    };
    for (const Entry& entry : manifest.entries) {
      const auto* mount = std::get_if<source::Mount>(&entry.source);
      if (mount != nullptr && !mount->cloud) check(mount->host);
    }
    for (const PathGrant& grant : manifest.grants) check(grant.path);
  }

  RcloneRemote remote_;
  CloudOptions options_;
  mutable std::atomic<bool> version_checked_{false};
};

inline RcloneRemote remote_in(std::string_view scheme, const std::string& bucket, std::string_view prefix) {
  const std::string folder = checked_cloud_prefix(prefix);
  std::string root = concat({bucket, bucket.empty() || folder.empty() ? "" : "/", folder});
  return {.url = concat({scheme, root}), .root = std::move(root)};
}

/// Removes the whitespace that a variable or a file may leave around a secret.
inline Secret trimmed(const Secret& secret) { return std::string(ascii::trim(secret.reveal())); }

}  // namespace cloud

PADDOCK_INLINE RcloneRemote rclone_remote(const S3Bucket& bucket) {
  const S3Bucket checked = checked_bucket(bucket);
  const std::string host = Url::parse(checked.endpoint).host;
  const char* provider = bucket.endpoint.empty()                       ? "AWS"
                         : host.ends_with(".r2.cloudflarestorage.com") ? "Cloudflare"
                         : host == "storage.googleapis.com"            ? "GCS"
                                                                       : "Other";
  RcloneRemote remote = cloud::remote_in("s3://", checked.name, checked.prefix);
  remote.settings = {{"type", "s3"},
                     {"provider", provider},
                     {"env_auth", "false"},
                     {"no_check_bucket", "true"},
                     {"region", checked.region},
                     {"endpoint", checked.endpoint},
                     {"force_path_style", checked.addressing == S3Bucket::Addressing::path ? "true" : "false"}};
  remote.secrets = {{"access_key_id", checked.credentials.access_key_id},
                    {"secret_access_key", checked.credentials.secret_access_key},
                    {"session_token", checked.credentials.session_token}};
  remote.ca_file = checked.ca_file;
  return remote;
}

PADDOCK_INLINE RcloneRemote rclone_remote(const GcsBucket& bucket) {
  check_cloud_name(bucket.name, "the bucket's name");
  if (!bucket.service_account.empty() && !bucket.access_token.empty()) {
    throw UserError("give the bucket a service account or an access token, not both");
  }
  RcloneRemote remote = cloud::remote_in("gs://", bucket.name, bucket.prefix);
  remote.secrets = {{"access_token", cloud::trimmed(bucket.access_token)}};
  if (!bucket.service_account.empty()) {
    Json key;
    ignoring_errors([&] { key = parse_json(bucket.service_account.reveal()); });  // Its message would quote the key.
    if (string_member(key, "type") != "service_account") {
      throw UserError("the service account must be the JSON text of its key, not a path or other credentials");
    }
    remote.secrets["service_account_credentials"] = dump_json(key);
  }
  // With neither credentials nor this, rclone would ask the metadata service.
  const bool anonymous = bucket.service_account.empty() && remote.secrets["access_token"].empty();
  remote.settings = {{"type", "google cloud storage"},
                     {"env_auth", "false"},
                     {"anonymous", anonymous ? "true" : "false"},
                     {"no_check_bucket", "true"},
                     {"bucket_policy_only", "true"}};
  if (!bucket.endpoint.empty()) {
    check_cloud_endpoint(bucket.endpoint);
    remote.settings["endpoint"] = bucket.endpoint;
  }
  return remote;
}

PADDOCK_INLINE RcloneRemote rclone_remote(const AzureContainer& container) {
  check_cloud_name(container.account, "the storage account");
  check_cloud_name(container.name, "the container's name");
  if (!container.key.empty() && !container.sas_token.empty()) {
    throw UserError("give the container a key or a SAS token, not both");
  }
  std::string endpoint = container.endpoint;
  if (endpoint.empty()) endpoint = concat({"https://", container.account, ".blob.core.windows.net"});
  check_cloud_endpoint(endpoint);
  if (endpoint.ends_with('/')) endpoint.pop_back();

  RcloneRemote remote = cloud::remote_in("az://", container.name, container.prefix);
  remote.settings = {
      {"type", "azureblob"}, {"env_auth", "false"}, {"no_check_container", "true"}, {"endpoint", endpoint}};
  std::string_view token = ascii::trim(container.sas_token.reveal());
  if (token.starts_with('?')) token.remove_prefix(1);
  if (token.empty()) {
    remote.settings["account"] = container.account;
    remote.secrets = {{"key", cloud::trimmed(container.key)}};
  } else {
    remote.secrets = {{"sas_url", concat({endpoint, "/", container.name, "?", token})}};
  }
  return remote;
}

PADDOCK_INLINE RcloneRemote rclone_remote(const BoxFolder& folder) {
  if (!ascii::number<std::uint64_t>(folder.folder_id)) throw UserError("the id of a Box folder is a number");
  RcloneRemote remote = cloud::remote_in(concat({"box://", folder.folder_id, "/"}), "", folder.path);
  remote.settings = {{"type", "box"}, {"root_folder_id", folder.folder_id}};
  remote.secrets = {{"access_token", cloud::trimmed(folder.access_token)}};
  if (remote.secrets["access_token"].empty()) throw UserError("a Box folder needs an access token");
  return remote;
}

PADDOCK_INLINE Entry cloud_entry(std::string path, RcloneRemote remote, const CloudOptions& options, bool copied) {
  for (const auto& [name, secret] : remote.secrets) {
    if (std::ranges::any_of(secret.reveal(), [](unsigned char c) { return c < ' '; })) {
      throw UserError(concat({"the credential '", name, "' of ", remote.url, " holds a control character"}));
    }
  }
  const source::Mount mount{.writable = options.writable,
                            .cloud = std::make_shared<cloud::Storage>(std::move(remote), options),
                            .copied = copied};
  return {std::move(path), mount, {options.description}};
}

}  // namespace paddock::detail
