#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <boost/pfr/core.hpp>

#include <paddock/core/error.hpp>
#include <paddock/detail/io/protobuf.hpp>

// Protobuf messages as plain structs, on the wire format of detail/io/protobuf.hpp. For .ipp files only.
//
//   struct TaskQueue {
//     std::string name{};
//     Kind kind{};
//     static constexpr std::array tags{1, 3};  // the members' field numbers, in order
//   };
//
// A struct without `tags` has the field numbers 1, 2, 3 and so on.
//
// A member is a number, an enum, a string (for bytes too), a message, an optional of one of those, a vector of strings
// or messages, or a map from strings. As in proto3, a zero or empty one is not sent, unless it is in an optional.
namespace paddock::detail::proto {

template <class T>
concept Message = std::is_class_v<T> && std::is_aggregate_v<T>;

/// Stands for any message whose fields do not matter.
struct Empty {};

/// A map is sent as a list of these.
template <class Value>
struct MapEntry {
  std::string key{};
  Value value{};
};

/// Calls `visit` with each member's field number and the member.
template <class T, class Visit>
void for_each_member([[maybe_unused]] T& message, [[maybe_unused]] const Visit& visit) {
  constexpr std::size_t count = boost::pfr::tuple_size_v<std::remove_const_t<T>>;
  [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    if constexpr (requires { T::tags; }) {
      static_assert(T::tags.size() == count, "give each member one of `tags`");
      (visit(static_cast<std::uint32_t>(T::tags[Index]), boost::pfr::get<Index>(message)), ...);
    } else {
      (visit(std::uint32_t{Index + 1}, boost::pfr::get<Index>(message)), ...);
    }
  }(std::make_index_sequence<count>());
}

template <Message T>
std::string encode(const T& message);

template <Message T>
void merge(std::string_view bytes, T& message);

template <class T>
void put(protobuf::Writer& out, std::uint32_t tag, const T& value, bool always = false) {
  if constexpr (Message<T>) {
    put(out, tag, encode(value), always);
  } else if (always || value != T{}) {
    if constexpr (std::same_as<T, std::string>) {
      out.bytes(tag, value);
    } else if constexpr (std::same_as<T, float>) {
      out.fixed32(tag, std::bit_cast<std::uint32_t>(value));
    } else if constexpr (std::same_as<T, double>) {
      out.fixed64(tag, std::bit_cast<std::uint64_t>(value));
    } else {
      out.varint(tag, static_cast<std::uint64_t>(value));
    }
  }
}

template <class T>
void put(protobuf::Writer& out, std::uint32_t tag, const std::optional<T>& value) {
  if (value) put(out, tag, *value, true);
}

template <class T>
void put(protobuf::Writer& out, std::uint32_t tag, const std::vector<T>& values) {
  for (const T& value : values) put(out, tag, value, true);
}

template <class T>
void put(protobuf::Writer& out, std::uint32_t tag, const std::map<std::string, T>& values) {
  for (const auto& [key, value] : values) put(out, tag, MapEntry<T>{key, value}, true);
}

inline protobuf::Field of_type(const protobuf::Field& field, protobuf::WireType type) {
  if (field.type == type) return field;
  throw Error("not the protobuf message that was expected: field " + std::to_string(field.id) + " has another type");
}

template <class T>
void take(const protobuf::Field& field, T& value) {
  using protobuf::WireType;
  if constexpr (Message<T>) {
    merge(of_type(field, WireType::bytes).bytes, value);
  } else if constexpr (std::same_as<T, std::string>) {
    value = of_type(field, WireType::bytes).bytes;
  } else if constexpr (std::same_as<T, float>) {
    value = std::bit_cast<float>(static_cast<std::uint32_t>(of_type(field, WireType::fixed32).number));
  } else if constexpr (std::same_as<T, double>) {
    value = std::bit_cast<double>(of_type(field, WireType::fixed64).number);
  } else {
    value = static_cast<T>(of_type(field, WireType::varint).number);
  }
}

template <class T>
void take(const protobuf::Field& field, std::optional<T>& value) {
  if (!value) value = T{};
  take(field, *value);
}

template <class T>
void take(const protobuf::Field& field, std::vector<T>& values) {
  static_assert(Message<T> || std::same_as<T, std::string>, "repeated numbers come packed: give the member as bytes");
  take(field, values.emplace_back());
}

template <class T>
void take(const protobuf::Field& field, std::map<std::string, T>& values) {
  MapEntry<T> entry;
  take(field, entry);
  values.insert_or_assign(std::move(entry.key), std::move(entry.value));
}

template <Message T>
std::string encode(const T& message) {
  protobuf::Writer out;
  for_each_member(message, [&](std::uint32_t tag, const auto& member) { put(out, tag, member); });
  return out.str();
}

/// If a field occurs twice, the last value wins, lists are joined, and messages are merged.
template <Message T>
void merge(std::string_view bytes, T& message) {
  while (!bytes.empty()) {
    const protobuf::Field field = protobuf::Reader::take_field(bytes);
    for_each_member(message, [&](std::uint32_t tag, auto& member) {
      if (tag == field.id) take(field, member);
    });
  }
}

/// Skips fields that `T` lacks. Throws Error if the bytes are not a valid `T`.
template <Message T>
T decode(std::string_view bytes) {
  T message{};
  merge(bytes, message);
  return message;
}

}  // namespace paddock::detail::proto
