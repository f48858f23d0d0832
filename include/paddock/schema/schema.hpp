#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>
#include <type_traits>
#include <utility>

#include <paddock/core/config.hpp>
#include <paddock/schema/enum.hpp>
#include <paddock/schema/fields.hpp>

namespace paddock {
namespace detail {

// Each of these structs is one reason why a type has no schema. Instantiating it fails with a message, and the compiler
// shows the offending type as its template argument.

template <class T>
struct type_has_no_schema {
  static_assert(never<T>,
                "paddock: the type in type_has_no_schema<...> has no JSON schema. Use bool, a number, std::string, an "
                "enum, std::optional, std::vector, std::variant, or a plain struct of those. For a map, use a vector "
                "of structs with a key and a value.");
};

template <class T>
struct enum_has_no_known_values {
  static_assert(never<T>, "paddock: this enum has no value from 0 to 127. List its values in paddock::enum_values.");
};

template <class T>
struct inner_type_is_recursive {
  static_assert(never<T>, "paddock: only the outermost struct of a schema may contain itself. Make it outermost.");
};

template <class T>
struct description_names_no_field_of {
  static_assert(never<T>, "paddock: one of this struct's descriptions names no field of it. Correct the name.");
};

template <class T>
struct variant_cases_look_alike {
  static_assert(never<T>,
                "paddock: two structs of this variant have the same fields, so JSON cannot tell them apart. Start each "
                "with a field of its own.");
};

template <class A, class B>
constexpr bool have_same_fields() {
  if constexpr (Record<A> && Record<B> && !std::is_same_v<A, B>) {
    return std::is_same_v<decltype(field_types<A>(field_indices<A>())), decltype(field_types<B>(field_indices<B>()))> &&
           std::ranges::equal(field_names<A>, field_names<B>);
  }
  return false;
}

template <class Case, class... Cases>
inline constexpr bool has_identical_case = (have_same_fields<Case, Cases>() || ...);

template <class T, class... Outer>
constexpr auto schema_fault();

template <class... Faults>
struct FirstFault : std::type_identity<void> {};
template <class Fault, class... Rest>
struct FirstFault<Fault, Rest...>
    : std::conditional_t<std::is_void_v<Fault>, FirstFault<Rest...>, std::type_identity<Fault>> {};

/// The struct above that explains why `T` has no schema, or void if it has one. `Outer` are the types that contain `T`.
template <class T, class... Outer>
using SchemaFault = typename decltype(schema_fault<T, Outer...>())::type;

template <Record T>
constexpr bool descriptions_are_valid() {
  if constexpr (requires { Description(T::descriptions[0]); }) {
    return std::ranges::all_of(T::descriptions, [](const Description& description) {
      return std::ranges::count(field_names<T>, description.field) == 1;
    });
  }
  return true;
}

template <class T, class... Outer>
struct RecursionFault;
template <class T, class Root, class... Outer>
struct RecursionFault<T, Root, Outer...>
    : std::type_identity<std::conditional_t<std::is_same_v<T, Root>, void, inner_type_is_recursive<T>>> {};

template <class T, class... Outer>
constexpr auto schema_fault() {
  if constexpr (std::is_const_v<T>) {
    return std::type_identity<type_has_no_schema<T>>();
  } else if constexpr (std::is_same_v<T, bool> || Integer<T> || std::is_floating_point_v<T> ||
                       std::is_same_v<T, std::string>) {
    return std::type_identity<void>();
  } else if constexpr (std::is_enum_v<T>) {
    return std::type_identity<std::conditional_t<has_enumerators<T>(), void, enum_has_no_known_values<T>>>();
  } else if constexpr (is_instance<T, std::optional> || is_instance<T, std::vector>) {
    return schema_fault<typename T::value_type, Outer..., T>();
  } else if constexpr (is_instance<T, std::variant>) {
    return []<class... Cases>(std::variant<Cases...>*) {
      return FirstFault<SchemaFault<Cases, Outer..., T>..., std::conditional_t<has_identical_case<Cases, Cases...>,
                                                                               variant_cases_look_alike<T>, void>...>();
    }(static_cast<T*>(nullptr));
  } else if constexpr ((std::is_same_v<T, Outer> || ...)) {
    return RecursionFault<T, Outer...>();
  } else if constexpr (Record<T>) {
    return []<std::size_t... I>(std::index_sequence<I...>) {
      return FirstFault<std::conditional_t<descriptions_are_valid<T>(), void, description_names_no_field_of<T>>,
                        SchemaFault<FieldType<I, T>, Outer..., T>...>();
    }(field_indices<T>());
  } else {
    return std::type_identity<type_has_no_schema<T>>();
  }
}

/// Without a buffer it only counts characters, so the same function can measure a schema and then write it.
struct SchemaWriter {
  char* buffer = nullptr;
  std::size_t size = 0;

  constexpr SchemaWriter& operator<<(std::string_view text) {
    if (buffer != nullptr) std::ranges::copy(text, buffer + size);
    size += text.size();
    return *this;
  }

  constexpr void quote(std::string_view text) {
    constexpr std::string_view hex = "0123456789abcdef";
    *this << "\"";
    for (const char& c : text) {
      const auto code = static_cast<unsigned char>(c);
      if (code < ' ') {
        *this << "\\u00" << hex.substr(code / hex.size(), 1) << hex.substr(code % hex.size(), 1);
      } else {
        *this << (c == '"' || c == '\\' ? "\\" : "") << std::string_view(&c, 1);
      }
    }
    *this << "\"";
  }

  constexpr void quote_all(const auto& elements, auto name_of) {
    std::string_view comma;
    for (const auto& element : elements) (*this << std::exchange(comma, ",")).quote(name_of(element));
  }
};

template <class T, class Root>
constexpr void write_schema(SchemaWriter& out, std::string_view description = {});

template <Record T, class Root, std::size_t... I>
constexpr void write_record(SchemaWriter& out, std::index_sequence<I...> /*fields*/) {
  out << R"("type":"object","properties":{)";
  (((out << (I == 0 ? "" : ",")).quote(field_names<T>[I]),
    write_schema<FieldType<I, T>, Root>(out << ":", field_description<T>(field_names<T>[I]))),
   ...);
  (out << R"(},"required":[)").quote_all(field_names<T>, [](std::string_view name) { return name; });
  out << R"(],"additionalProperties":false)";
}

template <class T, class Root>
constexpr void write_schema(SchemaWriter& out, std::string_view description) {
  const bool refers_to_root = std::is_same_v<T, Root> && out.size != 0;
  out << "{";
  if (refers_to_root) {
    out << R"("$ref":"#"})";  // Strict mode allows no other keyword beside a reference.
    return;
  }
  if constexpr (std::is_same_v<T, bool>) {
    out << R"("type":"boolean")";
  } else if constexpr (Integer<T>) {
    out << R"("type":"integer")";
  } else if constexpr (std::is_floating_point_v<T>) {
    out << R"("type":"number")";
  } else if constexpr (std::is_same_v<T, std::string>) {
    out << R"("type":"string")";
  } else if constexpr (std::is_enum_v<T>) {
    (out << R"("type":"string","enum":[)").quote_all(enumerators<T>, [](const auto& value) { return value.name; });
    out << "]";
  } else if constexpr (is_instance<T, std::optional>) {
    write_schema<typename T::value_type, Root>(out << R"("anyOf":[)");
    out << R"(,{"type":"null"}])";
  } else if constexpr (is_instance<T, std::vector>) {
    write_schema<typename T::value_type, Root>(out << R"("type":"array","items":)");
  } else if constexpr (is_instance<T, std::variant>) {
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      (write_schema<std::variant_alternative_t<I, T>, Root>(out << (I == 0 ? R"("anyOf":[)" : ",")), ...);
    }(std::make_index_sequence<std::variant_size_v<T>>());
    out << "]";
  } else {
    write_record<T, Root>(out, field_indices<T>());
  }
  if (!description.empty()) (out << R"(,"description":)").quote(description);
  out << "}";
}

template <class T>
constexpr std::size_t write_root_schema(char* buffer) {
  SchemaWriter out{buffer};
  write_schema<T, T>(out);
  return out.size;
}

template <class T>
inline constexpr auto schema_text = [] {
  std::array<char, write_root_schema<T>(nullptr)> text{};
  write_root_schema<T>(text.data());
  return text;
}();

}  // namespace detail

/// A type that can be used as a tool's arguments, as a field of them, or as an agent's output.
template <class T>
concept HasSchema = std::is_void_v<detail::SchemaFault<T>>;

/// The strict JSON schema of `T`. Objects allow no additional properties, every field is required, and an optional
/// field may be null.
template <HasSchema T>
inline constexpr std::string_view schema{detail::schema_text<T>.data(), detail::schema_text<T>.size()};

}  // namespace paddock
