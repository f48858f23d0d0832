#pragma once

#include <array>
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
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include <paddock/core/error.hpp>

// Protobuf messages as plain structs, through protozero. For .ipp files only.
//
//   struct TaskQueue {
//     std::string name{};
//     Kind kind{};
//     static constexpr std::array tags{1, 2};  // the members' field numbers, in order
//   };
//
// A member is a number, an enum, a string (for bytes too), a message, an optional of one of those, a vector of strings
// or messages, or a map from strings. As in proto3, a zero or empty one is not sent, unless it is in an optional.
namespace paddock::detail::proto {

template <class T>
concept Message = requires { T::tags.size(); };

/// Stands for any message whose fields do not matter.
struct Empty {
  static constexpr std::array<int, 0> tags{};
};

/// A map is sent as a list of these.
template <class Value>
struct MapEntry {
  std::string key{};
  Value value{};
  static constexpr std::array tags{1, 2};
};

template <Message T>
std::string encode(const T& message);

/// Skips fields that `T` lacks. Throws Error where the bytes are no such message.
template <Message T>
T decode(std::string_view bytes);

template <class T>
void put(protozero::pbf_writer& out, protozero::pbf_tag_type tag, const T& value, bool always) {
  if constexpr (Message<T>) {
    put(out, tag, encode(value), always);
  } else if (always || value != T{}) {
    if constexpr (std::same_as<T, std::string>) {
      out.add_bytes(tag, value);
    } else if constexpr (std::same_as<T, float>) {
      out.add_float(tag, value);
    } else if constexpr (std::same_as<T, double>) {
      out.add_double(tag, value);
    } else {
      out.add_int64(tag, static_cast<std::int64_t>(value));
    }
  }
}

template <class T>
void put_member(protozero::pbf_writer& out, protozero::pbf_tag_type tag, const T& value) {
  put(out, tag, value, false);
}

template <class T>
void put_member(protozero::pbf_writer& out, protozero::pbf_tag_type tag, const std::optional<T>& value) {
  if (value) put(out, tag, *value, true);
}

template <class T>
void put_member(protozero::pbf_writer& out, protozero::pbf_tag_type tag, const std::vector<T>& values) {
  for (const T& value : values) put(out, tag, value, true);
}

template <class T>
void put_member(protozero::pbf_writer& out, protozero::pbf_tag_type tag, const std::map<std::string, T>& values) {
  for (const auto& [key, value] : values) put(out, tag, MapEntry<T>{key, value}, true);
}

template <class T>
T take(protozero::pbf_reader& in) {
  using Wire = protozero::pbf_wire_type;
  // protozero only asserts this.
  const auto expect = [&](Wire type) {
    if (in.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
  };
  if constexpr (Message<T>) {
    expect(Wire::length_delimited);
    const auto view = in.get_view();
    return decode<T>({view.data(), view.size()});
  } else if constexpr (std::same_as<T, std::string>) {
    expect(Wire::length_delimited);
    return in.get_bytes();
  } else if constexpr (std::same_as<T, float>) {
    expect(Wire::fixed32);
    return in.get_float();
  } else if constexpr (std::same_as<T, double>) {
    expect(Wire::fixed64);
    return in.get_double();
  } else {
    expect(Wire::varint);
    return static_cast<T>(in.get_int64());
  }
}

template <class T>
void take_member(protozero::pbf_reader& in, T& value) {
  value = take<T>(in);
}

template <class T>
void take_member(protozero::pbf_reader& in, std::optional<T>& value) {
  value = take<T>(in);
}

template <class T>
void take_member(protozero::pbf_reader& in, std::vector<T>& values) {
  values.push_back(take<T>(in));
}

template <class T>
void take_member(protozero::pbf_reader& in, std::map<std::string, T>& values) {
  auto entry = take<MapEntry<T>>(in);
  values.insert_or_assign(std::move(entry.key), std::move(entry.value));
}

/// Calls `visit` with each member's field number and the member.
template <class T, class Visit>
void for_each_member(T& message, const Visit& visit) {
  constexpr std::size_t count = T::tags.size();
  if constexpr (count > 0) {
    static_assert(count == boost::pfr::tuple_size_v<std::remove_const_t<T>>, "give each member one of `tags`");
    [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      (visit(static_cast<protozero::pbf_tag_type>(T::tags[Index]), boost::pfr::get<Index>(message)), ...);
    }(std::make_index_sequence<count>());
  }
}

template <Message T>
std::string encode(const T& message) {
  std::string bytes;
  protozero::pbf_writer out(bytes);
  for_each_member(message, [&](protozero::pbf_tag_type tag, const auto& member) { put_member(out, tag, member); });
  return bytes;
}

template <Message T>
T decode(std::string_view bytes) {
  T message{};
  try {
    for (protozero::pbf_reader in(bytes.data(), bytes.size()); in.next();) {
      const auto found = in.tag();
      bool known = false;
      for_each_member(message, [&](protozero::pbf_tag_type tag, auto& member) {
        if (tag != found) return;
        take_member(in, member);
        known = true;
      });
      if (!known) in.skip();
    }
  } catch (const protozero::exception& fault) {
    throw Error(std::string("not the protobuf message that was expected: ") + fault.what());
  }
  return message;
}

}  // namespace paddock::detail::proto
