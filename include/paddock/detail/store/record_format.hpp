#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/sandbox/snapshot_store.hpp>

namespace paddock::detail {

inline constexpr std::size_t digest_bytes = sizeof(Digest::bytes);

/// Returns the digest that `bytes` begins with.
inline Digest digest_at(std::string_view bytes) {
  Digest digest;
  bytes.copy(digest.bytes.data(), digest_bytes);
  return digest;
}

/// Returns a view of the digests, end to end.
inline std::string_view join_digests(const std::vector<Digest>& digests) {
  static_assert(sizeof(Digest) == digest_bytes);
  return {reinterpret_cast<const char*>(digests.data()), digests.size() * digest_bytes};
}

inline std::vector<Digest> split_digests(std::string_view bytes) {
  std::vector<Digest> digests(bytes.size() / digest_bytes);
  for (std::size_t i = 0; i < digests.size(); ++i) digests[i] = digest_at(bytes.substr(i * digest_bytes));
  return digests;
}

/// Whether `name` is `prefix` followed by a hexadecimal digest. Other files in a store's folder must be left alone.
inline bool is_digest_name(std::string_view name, std::string_view prefix) {
  return name.starts_with(prefix) && name.size() == prefix.size() + 2 * digest_bytes &&
         is_lower_hex(name.substr(prefix.size()));
}

[[noreturn]] inline void throw_newer_format(std::string_view what, std::uint64_t found, std::uint64_t known) {
  throw StoreError(concat({what, " has format version ", std::to_string(found), ", and this paddock reads up to ",
                           std::to_string(known), "; use a newer paddock"}));
}

/// The framing of a stored record: a magic string and a version before the body, and a checksum or encryption that
/// covers all three.
struct RecordFormat {
  static constexpr char version = 1;

  std::string_view magic;
  std::optional<Digest> key{};

  [[nodiscard]] std::string wrap(std::string_view body) const {
    std::string bytes = std::string(magic) + version;
    if (key) return bytes + seal(*key, body, bytes);
    bytes.reserve(bytes.size() + body.size() + digest_bytes);
    bytes += body;
    const Digest sum = sha256(bytes);
    return bytes.append(sum.view());
  }

  /// `what` names the record in messages.
  [[nodiscard]] std::string unwrap(std::string_view bytes, std::string_view what) const {
    const auto header = bytes.substr(0, magic.size() + 1);
    const auto rest = bytes.substr(header.size());
    std::optional<std::string> body;
    if (key) {
      body = unseal(*key, rest, header);
    } else if (rest.size() >= digest_bytes &&
               bytes.ends_with(sha256(bytes.substr(0, bytes.size() - digest_bytes)).view())) {
      body = rest.substr(0, rest.size() - digest_bytes);
    }
    if (!body || !header.starts_with(magic)) throw DamagedStoreError(concat({what, " is cut short or altered"}));
    if (header.back() != version) throw_newer_format(what, static_cast<unsigned char>(header.back()), version);
    return std::move(*body);
  }
};

}  // namespace paddock::detail
