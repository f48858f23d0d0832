#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/error.hpp>

// The protobuf wire format, for the few small messages that paddock exchanges without generated code.
namespace paddock::detail::protobuf {

enum class WireType : std::uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

/// Builds a message, a field at a time.
class Writer {
 public:
  Writer& varint(std::uint32_t field, std::uint64_t value) {
    put_key(field, WireType::varint);
    put_varint(value);
    return *this;
  }

  Writer& fixed64(std::uint32_t field, std::uint64_t value) {
    put_key(field, WireType::fixed64);
    for (unsigned shift = 0; shift < 64; shift += 8) out_ += static_cast<char>(value >> shift);
    return *this;
  }

  /// Also for a string, which must be UTF-8.
  Writer& bytes(std::uint32_t field, std::string_view value) {
    put_key(field, WireType::bytes);
    put_varint(value.size());
    out_ += value;
    return *this;
  }

  Writer& message(std::uint32_t field, const Writer& value) { return bytes(field, value.out_); }

  [[nodiscard]] const std::string& str() const { return out_; }

 private:
  void put_key(std::uint32_t field, WireType type) { put_varint(field << 3U | static_cast<std::uint32_t>(type)); }

  void put_varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7U) out_ += static_cast<char>(value | 0x80U);
    out_ += static_cast<char>(value);
  }

  std::string out_;
};

/// A view of a message. An absent field reads as zero or empty. Throws Error where the bytes are no message.
class Reader {
 public:
  explicit Reader(std::string_view message) : message_(message) {}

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

 private:
  struct Field {
    std::uint64_t id = 0;
    std::uint64_t number = 0;
    std::string_view bytes{};
  };

  [[nodiscard]] Field last(std::uint32_t field) const {
    Field found;
    for (auto rest = message_; !rest.empty();) {
      if (const Field next = take_field(rest); next.id == field) found = next;
    }
    return found;
  }

  static std::string_view take(std::string_view& rest, std::uint64_t size) {
    if (size > rest.size()) throw Error("not a protobuf message: it ends too soon");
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

  static Field take_field(std::string_view& rest) {
    const std::uint64_t key = take_varint(rest);
    switch (static_cast<WireType>(key & 7U)) {
      case WireType::varint:
        return {.id = key >> 3U, .number = take_varint(rest)};
      case WireType::fixed64:
        return {.id = key >> 3U, .number = take_fixed(rest, 64)};
      case WireType::fixed32:
        return {.id = key >> 3U, .number = take_fixed(rest, 32)};
      case WireType::bytes:
        return {.id = key >> 3U, .bytes = take(rest, take_varint(rest))};
    }
    throw Error("not a protobuf message: a field has an unknown wire type");
  }

  std::string_view message_;
};

}  // namespace paddock::detail::protobuf
