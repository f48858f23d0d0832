#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/sandbox/path.hpp>

// The well-known names of credential files, in any letter case. docs/security/credential-files.md lists them.
namespace paddock::detail {

/// What a file's name says about it.
enum class CredentialName : std::uint8_t {
  none,
  certain,
  key,             ///< A key, unless its content is plainly public.
  maybe_key,       ///< Only if its content is plainly a private key.
  token_settings,  ///< A package manager's settings, which count only with a token in them.
};

namespace credential_names {

using Names = std::initializer_list<std::string_view>;

inline bool is_any(std::string_view name, Names names) { return std::ranges::find(names, name) != names.end(); }

inline bool ends_with_any(std::string_view name, Names endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
}

inline bool starts_with_any(std::string_view name, Names starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return name.starts_with(start); });
}

/// In this namespace, `name` must be lowercase.
inline bool is_example(std::string_view name) {
  while (!name.empty()) {
    const auto word = ascii::take_until(name, ".-_");
    if (is_any(word, {"example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"})) {
      return true;
    }
  }
  return false;
}

/// Strips the affixes of backup copies, such as `~` and `.bak`.
inline std::string_view original_name(std::string_view name) {
  if (name.size() > 2 && name.starts_with('#') && name.ends_with('#')) return name.substr(1, name.size() - 2);
  for (const std::string_view ending : {"~", ".bak", ".backup", ".old", ".orig", ".save"}) {
    if (name.ends_with(ending)) return name.substr(0, name.size() - ending.size());
  }
  return name;
}

inline bool is_variables_file(std::string_view name) {
  if (name.ends_with(".env") || is_any(name, {".envrc", ".flaskenv", ".dev.vars"})) return true;
  return starts_with_any(name, {".env.", ".env-", ".env_", ".env ", ".envrc.", ".dev.vars."}) &&
         !ends_with_any(name, {".d.ts", ".md"});
}

inline bool is_cloud_file(std::string_view name) {
  return name.ends_with(".json") &&
         (is_any(name, {"credentials.json", "application_default_credentials.json", "credentials.tfrc.json"}) ||
          starts_with_any(name, {"client_secret", "service-account", "service_account", "serviceaccount"}) ||
          ends_with_any(name, {"-credentials.json", "_credentials.json", "-service-account.json"}) ||
          ascii::contains(name, "firebase-adminsdk"));
}

/// The names that mean a credential only in one tool's folder.
inline bool is_in_tool_folder(std::string_view folder, std::string_view name) {
  if (name == "credentials") return is_any(folder, {".aws", ".cargo", ".gem", ".bundle"});
  return (folder == ".cargo" && name == "credentials.toml") || (folder == ".docker" && name == "config.json") ||
         (folder == ".kube" && name == "config") || (folder == ".streamlit" && name == "secrets.toml") ||
         (folder == "gcloud" && is_any(name, {"credentials.db", "access_tokens.db"})) ||
         (folder == ".azure" && is_any(name, {"accesstokens.json", "msal_token_cache.json"}));
}

inline CredentialName kind_of(std::string_view folder, std::string_view name) {
  if (is_variables_file(name) || is_cloud_file(name) || is_in_tool_folder(folder, name) ||
      is_any(name, {".netrc", "_netrc", ".git-credentials", ".pgpass", ".my.cnf", ".pypirc", ".htpasswd", ".s3cfg",
                    ".boto", ".dockercfg", ".vault-token", ".terraformrc", "kubeconfig", "id_rsa", "id_dsa", "id_ecdsa",
                    "id_ed25519", "id_ecdsa_sk", "id_ed25519_sk"}) ||
      ends_with_any(name, {".p12", ".pfx", ".jks", ".keystore", ".ppk", ".p8", ".kubeconfig"})) {
    return name == "debug.keystore" ? CredentialName::none : CredentialName::certain;  // Android's is public
  }
  if (ends_with_any(name, {".pem", ".key"})) return CredentialName::key;
  if (is_any(name, {".npmrc", ".yarnrc", ".yarnrc.yml"})) return CredentialName::token_settings;
  const bool is_like_key = folder == ".ssh" || starts_with_any(name, {"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"}) ||
                           ends_with_any(name, {"_rsa", "_ecdsa", "_ed25519", "_key", "-key"});
  return is_like_key && !name.ends_with(".pub") ? CredentialName::maybe_key : CredentialName::none;
}

/// A reference to a variable, such as `${NPM_TOKEN}`, does not count as a token.
inline bool has_token(std::string_view text) {
  const auto is_literal = [](std::string_view value) {
    value.remove_prefix(std::min(value.find_first_not_of(" \t\"'=:"), value.size()));
    return !value.empty() && !value.starts_with("${");
  };
  while (!text.empty()) {
    const std::string_view line = ascii::take_until(text, "\r\n");
    for (const std::string_view key : {"_authtoken", "_auth", "_password", "npmauthtoken", "npmauthident"}) {
      const auto at = line.find(key);
      if (at == std::string_view::npos) continue;
      if (is_literal(line.substr(at + key.size()))) return true;
      break;
    }
    if (const auto scheme = line.find("://"); scheme != std::string_view::npos) {
      std::string_view rest = line.substr(scheme + 3);
      const auto authority = ascii::take_until(rest, "/");
      if (ascii::contains(authority, "@") && !ascii::contains(authority, "${")) return true;
    }
  }
  return false;
}

}  // namespace credential_names

/// Returns whether a folder holds installed packages. Any keys and `.env` files in those are public test fixtures.
inline bool is_package_folder(std::string_view name) {
  return name == "node_modules" || name == "site-packages" || name == "dist-packages";
}

inline bool is_in_package_folder(std::string_view path) {
  for (auto name = pop_name(path); !name.empty(); name = pop_name(path)) {
    if (is_package_folder(name)) return true;
  }
  return false;
}

inline bool is_example_name(std::string_view path) {
  return credential_names::is_example(ascii::lower(base_name(path)));
}

/// Classifies a file by the last two components of `path`. `top_name` is the name of the folder that `path` is relative
/// to.
inline CredentialName credential_name(std::string_view path, std::string_view top_name = {}) {
  const std::string name = ascii::lower(base_name(path));
  const std::string folder = ascii::lower(parent_path(path) == "." ? top_name : base_name(parent_path(path)));
  const CredentialName kind = credential_names::kind_of(folder, credential_names::original_name(name));
  if (kind == CredentialName::none || is_in_package_folder(path)) return CredentialName::none;
  if (!credential_names::is_example(name)) return kind;
  // A key's name is often that of its host, such as `example.com.key`.
  const bool is_key = kind == CredentialName::key || kind == CredentialName::maybe_key;
  return is_key ? CredentialName::maybe_key : CredentialName::none;
}

/// Whether a file with such a name and this content holds a credential.
inline bool holds_credential(CredentialName name, std::string_view content) {
  if (name == CredentialName::none || content.empty()) return false;
  if (name == CredentialName::certain) return true;
  std::string text = ascii::lower(content);
  std::erase(text, '\0');  // as in UTF-16
  if (name == CredentialName::token_settings) return credential_names::has_token(text);
  if (ascii::contains(text, "private key-----") || ascii::contains(text, "private key block-----")) return true;
  // The others are certificates and public keys, and Keynote's presentations.
  const bool is_public = ascii::contains(text, "-----begin certificate") || ascii::contains(text, "public key-----") ||
                         ascii::contains(text, "public key block-----") || ascii::contains(text, " parameters-----") ||
                         ascii::contains(text, "x509 crl-----") || content.starts_with("PK\x03\x04");
  return name == CredentialName::key && !is_public;
}

}  // namespace paddock::detail
