#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/error.hpp>

// The protobuf wire format, a field at a time. detail/io/protobuf_structs.hpp maps structs onto it.
namespace paddock::detail::protobuf {

enum class WireType : std::uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

inline void put_varint(std::string& out, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7U) out += static_cast<char>(value | 0x80U);
  out += static_cast<char>(value);
}

/// Builds a message.
class Writer {
 public:
  Writer& reserve(std::size_t bytes) {
    out_.reserve(bytes);
    return *this;
  }

  Writer& varint(std::uint32_t field, std::uint64_t value) {
    put_key(field, WireType::varint);
    put_varint(out_, value);
    return *this;
  }

  Writer& fixed32(std::uint32_t field, std::uint32_t value) { return fixed(field, WireType::fixed32, value, 32); }
  Writer& fixed64(std::uint32_t field, std::uint64_t value) { return fixed(field, WireType::fixed64, value, 64); }

  /// Also for a string, which must be UTF-8.
  Writer& bytes(std::uint32_t field, std::string_view value) {
    put_key(field, WireType::bytes);
    put_varint(out_, value.size());
    out_ += value;
    return *this;
  }

  Writer& message(std::uint32_t field, const Writer& value) { return bytes(field, value.out_); }

  [[nodiscard]] const std::string& str() const { return out_; }

 private:
  void put_key(std::uint32_t field, WireType type) { put_varint(out_, field << 3U | static_cast<std::uint32_t>(type)); }

  Writer& fixed(std::uint32_t field, WireType type, std::uint64_t value, unsigned bits) {
    put_key(field, type);
    for (unsigned shift = 0; shift < bits; shift += 8) out_ += static_cast<char>(value >> shift);
    return *this;
  }

  std::string out_;
};

/// One field of a message. Its value is in `bytes` or else in `number`, as `type` says.
struct Field {
  std::uint32_t id = 0;
  WireType type{};
  std::uint64_t number = 0;
  std::string_view bytes{};
};

/// A view of a message. An absent field reads as zero or empty. Throws Error if the bytes are malformed.
class Reader {
 public:
  explicit Reader(std::string_view message) : message_(message) {}

  [[nodiscard]] std::string_view view() const { return message_; }
  [[nodiscard]] std::uint64_t number(std::uint32_t field) const { return last(field).number; }
  [[nodiscard]] std::string_view bytes(std::uint32_t field) const { return last(field).bytes; }
  [[nodiscard]] Reader message(std::uint32_t field) const { return Reader(bytes(field)); }
  [[nodiscard]] bool has(std::uint32_t field) const { return last(field).id != 0; }

  /// Each message of a repeated field.
  [[nodiscard]] std::vector<Reader> messages(std::uint32_t field) const {
    std::vector<Reader> found;
    for (auto rest = message_; !rest.empty();) {
      if (const Field next = take_field(rest); next.id == field) found.emplace_back(next.bytes);
    }
    return found;
  }

  /// Removes the first field from `rest`. Groups, which proto3 lacks, are refused.
  static Field take_field(std::string_view& rest) {
    const std::uint64_t key = take_varint(rest);
    const auto id = static_cast<std::uint32_t>(key >> 3U);
    if (id == 0 || key > UINT32_MAX) throw Error("not a protobuf message: a field's number is out of range");
    const auto type = static_cast<WireType>(key & 7U);
    if (type == WireType::varint) return {.id = id, .type = type, .number = take_varint(rest)};
    if (type == WireType::fixed64) return {.id = id, .type = type, .number = take_fixed(rest, 64)};
    if (type == WireType::fixed32) return {.id = id, .type = type, .number = take_fixed(rest, 32)};
    if (type == WireType::bytes) return {.id = id, .type = type, .bytes = take(rest, take_varint(rest))};
    throw Error("not a protobuf message: a field has an unknown wire type");
  }

 private:
  [[nodiscard]] Field last(std::uint32_t field) const {
    Field found;
    for (auto rest = message_; !rest.empty();) {
      if (const Field next = take_field(rest); next.id == field) found = next;
    }
    return found;
  }

  [[noreturn, gnu::noinline]] static void throw_cut_short() { throw Error("not a protobuf message: it ends too soon"); }

  static std::string_view take(std::string_view& rest, std::uint64_t size) {
    if (size > rest.size()) throw_cut_short();
    const auto taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
  }

  static std::uint64_t take_byte(std::string_view& rest) { return static_cast<unsigned char>(take(rest, 1).front()); }

  static std::uint64_t take_fixed(std::string_view& rest, unsigned bits) {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < bits; shift += 8) value |= take_byte(rest) << shift;
    return value;
  }

  static std::uint64_t take_varint(std::string_view& rest) {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const std::uint64_t byte = take_byte(rest);
      value |= (byte & 0x7FU) << shift;
      if (byte < 0x80) return value;
    }
    throw Error("not a protobuf message: a number is too long");
  }

  std::string_view message_;
};

}  // namespace paddock::detail::protobuf
