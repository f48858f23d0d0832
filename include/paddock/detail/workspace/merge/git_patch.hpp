#pragma once

#include <string>
#include <vector>

#include <openssl/evp.h>
#include <boost/algorithm/hex.hpp>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/workspace/merge/comparison.hpp>
#include <paddock/detail/workspace/merge/line_diff.hpp>

namespace paddock::detail {

namespace git_format {

/// Quotes a path as a C string if it has special characters. Valid UTF-8 is not escaped.
inline std::string quoted_path(std::string_view side, std::string_view path) {
  const bool is_utf8 = to_utf8(path) == path;
  std::string escaped(side);
  for (const char c : path) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7F || (byte >= 0x80 && !is_utf8)) {
      escaped += '\\';
      for (const unsigned shift : {6U, 3U, 0U}) escaped += static_cast<char>('0' + ((byte >> shift) & 7U));
    } else {
      escaped.append(c == '"' || c == '\\' ? "\\" : "") += c;
    }
  }
  return escaped.find_first_of("\\ ") == std::string::npos ? escaped : concat({"\"", escaped, "\""});
}

inline std::string_view mode_of(const TreeEntry& entry) {
  if (entry.kind == FileKind::symlink) return "120000";
  return (entry.mode & 0100U) != 0 ? "100755" : "100644";
}

/// Git applies a binary patch only between the blobs that it names.
inline std::string blob_id(const TreeEntry* entry, std::string_view bytes) {
  std::array<unsigned char, 20> sha1{};
  const std::string blob = concat({"blob ", std::to_string(bytes.size()), {"\0", 1}, bytes});
  if (entry != nullptr && EVP_Digest(blob.data(), blob.size(), sha1.data(), nullptr, EVP_sha1(), nullptr) != 1) {
    throw Error("OpenSSL failed to compute SHA-1, which a binary patch needs");
  }
  return boost::algorithm::hex_lower(std::string(sha1.begin(), sha1.end()));
}

/// A zlib stream of stored blocks (RFC 1950 and 1951), which saves depending on zlib.
inline std::string zlib_stored(std::string_view bytes) {
  constexpr std::uint32_t adler_modulus = 65521;
  std::string stream = "\x78\x01";
  std::uint32_t sum = 1;
  std::uint32_t sum_of_sums = 0;
  do {
    const auto block = bytes.substr(0, 0xFFFF);
    bytes.remove_prefix(block.size());
    stream += static_cast<char>(bytes.empty());
    for (const auto length : {block.size(), ~block.size()}) {
      stream += {static_cast<char>(length), static_cast<char>(length >> 8U)};
    }
    stream += block;
    for (const char c : block) {
      sum = (sum + static_cast<unsigned char>(c)) % adler_modulus;
      sum_of_sums = (sum_of_sums + sum) % adler_modulus;
    }
  } while (!bytes.empty());
  for (const auto half : {sum_of_sums, sum}) stream += {static_cast<char>(half >> 8U), static_cast<char>(half)};
  return stream;
}

/// Git's base 85: each line has a letter for its length, then five digits for every four bytes.
inline void append_literal(std::string& out, std::string_view bytes) {
  constexpr std::string_view digits =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
  constexpr std::size_t line_bytes = 52;
  out += concat({"literal ", std::to_string(bytes.size()), "\n"});
  const std::string stream = zlib_stored(bytes);
  for (std::size_t start = 0; start < stream.size(); start += line_bytes) {
    const auto line = std::string_view(stream).substr(start, line_bytes);
    out += digits[9 + line.size()];
    for (std::size_t group = 0; group < line.size(); group += 4) {
      std::uint32_t value = 0;
      for (std::size_t i = group; i < group + 4; ++i) {
        value = value << 8U | (i < line.size() ? static_cast<unsigned char>(line[i]) : 0U);
      }
      for (std::uint32_t weight = 85U * 85 * 85 * 85; weight > 0; weight /= 85) out += digits[value / weight % 85];
    }
    out += '\n';
  }
  out += '\n';
}

inline void append_content(std::string& text, const TreeEntry* a, const TreeEntry* b, std::string_view path,
                           const Contents& contents, bool binary) {
  const std::string from = a != nullptr ? quoted_path("a/", path) : "/dev/null";
  const std::string to = b != nullptr ? quoted_path("b/", path) : "/dev/null";
  const auto summarise = [&] { text += concat({"Binary files ", from, " and ", to, " differ\n"}); };
  const std::uint64_t size = std::max(a != nullptr ? a->size : 0, b != nullptr ? b->size : 0);
  if (size > limits::diff_file_bytes || text.size() > limits::diff_bytes) {
    if (!binary) return summarise();
    throw DiffTooLargeError(
        concat({"the diff is too large at '", printable(path), "': the limits are ",
                std::to_string(limits::diff_file_bytes), " bytes a file and ", std::to_string(limits::diff_bytes),
                " in all; set .binary = false, or use changes()"}),
        std::string(path));
  }
  const std::string before = a != nullptr ? read_entry(*a, contents) : "";
  const std::string after = b != nullptr ? read_entry(*b, contents) : "";
  if (before.find('\0') == std::string::npos && after.find('\0') == std::string::npos) {
    if (size > 0 || before != after) text += concat({"--- ", from, "\n+++ ", to, "\n", unified_hunks(before, after)});
    return;
  }
  if (!binary) return summarise();
  text += concat({"index ", blob_id(a, before), "..", blob_id(b, after), "\nGIT binary patch\n"});
  append_literal(text, after);
  append_literal(text, before);  // for `git apply --reverse`
}

}  // namespace git_format

/// The differences as `git diff --binary` would give them.
inline std::string git_patch(const Comparison& comparison, const DiffOptions& options) {
  const auto unless_folder = [](const TreeEntry* entry) {
    return entry != nullptr && entry->is_folder() ? nullptr : entry;
  };
  std::string text;
  // The two entries are files or symlinks of one kind, or null.
  const auto add = [&](const TreeEntry* a, const TreeEntry* b) {
    using namespace git_format;
    const bool same = same_content(a, b);
    if (same && (a == nullptr || mode_of(*a) == mode_of(*b))) return;
    const auto path = relative_path(Difference{a, b}.path(), comparison.folder());
    text += concat({"diff --git ", quoted_path("a/", path), " ", quoted_path("b/", path), "\n"});
    if (a == nullptr || b == nullptr) {
      text += concat({a == nullptr ? "new" : "deleted", " file mode ", mode_of(Difference{a, b}.entry()), "\n"});
    } else if (mode_of(*a) != mode_of(*b)) {
      text += concat({"old mode ", mode_of(*a), "\nnew mode ", mode_of(*b), "\n"});
    }
    if (!same) append_content(text, a, b, path, comparison.contents(), options.binary);
  };
  for (const auto& difference : comparison.differences()) {
    throw_if_stopped(options.stop);
    const TreeEntry* a = unless_folder(difference.before);
    const TreeEntry* b = unless_folder(difference.after);
    if (a != nullptr && b != nullptr && a->kind != b->kind) add(std::exchange(a, nullptr), nullptr);
    add(a, b);
  }
  return text;
}

/// The size of each change, as `git diff --numstat` would give it.
inline std::vector<ChangeSize> change_sizes(const Comparison& comparison, const std::stop_token& stop) {
  std::vector<ChangeSize> sizes;
  for (const auto& difference : comparison.differences()) {
    throw_if_stopped(stop);
    if (!comparison.is_listed(difference)) continue;
    ChangeSize& size = sizes.emplace_back(ChangeSize{difference.change()});
    size.change.path = relative_path(difference.path(), comparison.folder());
    const auto text_of = [&](const TreeEntry* entry) {
      if (entry == nullptr || entry->is_folder()) return std::string();
      size.binary = size.binary || entry->size > limits::diff_file_bytes;
      std::string text = size.binary ? std::string() : read_entry(*entry, comparison.contents());
      size.binary = size.binary || text.find('\0') != std::string::npos;
      return text;
    };
    const std::string before = text_of(difference.before);
    const std::string after = text_of(difference.after);
    if (size.binary) continue;
    for (const auto& [begin, end] : line_diff::edits(lines::split(before), lines::split(after))) {
      size.removed_lines += end.a - begin.a;
      size.added_lines += end.b - begin.b;
    }
  }
  return sizes;
}

}  // namespace paddock::detail
