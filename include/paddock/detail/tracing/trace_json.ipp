#pragma once

#include <paddock/tracing/trace_json.hpp>

#include <algorithm>
#include <charconv>
#include <concepts>
#include <iterator>
#include <map>
#include <type_traits>
#include <utility>

#include <boost/pfr/core.hpp>
#include <boost/pfr/core_name.hpp>

#include <paddock/core/error.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/tracing/describe.hpp>

namespace paddock {
namespace detail::trace_json {

inline constexpr std::string_view format = "paddock.trace";
inline constexpr int version = 1;

/// Calls `field(key, member)` for each member of `record`, for both writing and reading. The keys are the members' own
/// names, so renaming or adding a member changes the stored format.
template <class Record, class Field>
void each_field(Record& record, Field field) {
  using T = std::remove_const_t<Record>;
  if constexpr (std::same_as<T, ToolSpan>) {  // The stored order of its keys differs from that of its members.
    field("name", record.name), field("call_id", record.call_id), field("sandbox_id", record.sandbox_id);
    field("call", record.call), field("result", record.result);
  } else {
    constexpr auto keys = boost::pfr::names_as_array<T>();
    boost::pfr::for_each_field(record, [&](auto& value, std::size_t index) { field(keys[index], value); });
  }
}

template <class T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;
template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
using Metadata = decltype(TraceInfo::metadata);

template <class T>
void write(std::string& out, const T& value);

inline auto field_writer(std::string& out) {
  return [&out](std::string_view key, const auto& value) {
    if (out.back() != '{') out += ',';
    append_quoted(out, key);
    write(out += ':', value);
  };
}

inline void write_span_fields(std::string& out, const Span& span) {
  const auto field = field_writer(out);
  field("kind", span_kind(span.data)), field("id", span_id_text(span.id));
  field("parent", span.parent == 0 ? std::nullopt : std::optional(span_id_text(span.parent)));
  field("start_ns", unix_nanoseconds(span.start)), field("end_ns", unix_nanoseconds(span.end));
  field("error", span.error);
  std::visit([&](const auto& data) { each_field(data, field); }, span.data);
}

template <class T>
void write(std::string& out, const T& value) {
  if constexpr (std::same_as<T, Item>) {
    out += value.stored();
  } else if constexpr (std::convertible_to<T, std::string_view>) {
    append_quoted(out, value);
  } else if constexpr (std::integral<T> || std::same_as<T, Metadata>) {
    out += dump_json(value);
  } else if constexpr (Optional<T>) {
    value ? write(out, *value) : void(out += "null");
  } else if constexpr (List<T>) {
    out += '[';
    for (const auto& element : value) write(out.back() == '[' ? out : out += ',', element);
    out += ']';
  } else if constexpr (std::same_as<T, Span>) {
    write_span_fields(out += '{', value);
    out += '}';
  } else {
    each_field(value, field_writer(out += '{'));
    out += '}';
  }
}

inline void expect(bool holds, std::string_view key, std::string_view what) {
  if (!holds) throw JsonError(concat({"a trace's '", key, "' is not ", what}));
}

template <class T>
T read(const Json& json, std::string_view key);

/// Returns a function that reads one member of `object`. A member that is absent or null keeps its default value.
inline auto field_reader(const Json& object) {
  return [&object]<class T>(std::string_view key, T& value) {
    if (const Json& found = member(object, key); !found.is_null()) value = read<T>(found, key);
  };
}

inline std::uint64_t read_span_id(const Json& span, std::string_view key) {
  const auto text = string_member(span, key);
  std::uint64_t id = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), id, 16).ptr;
  expect(end == text.data() + text.size() && id != 0, key, "a span id");
  return id;
}

template <std::size_t Index = 0>
SpanData span_of_kind(std::string_view kind) {
  if constexpr (Index < std::variant_size_v<SpanData>) {
    SpanData data(std::in_place_index<Index>);
    return span_kind(data) == kind ? data : span_of_kind<Index + 1>(kind);
  } else {
    throw JsonError(concat({"a span has the unknown kind '", printable(utf8_head(kind, 64)), "'"}));
  }
}

inline Span read_span(const Json& json) {
  const auto time = [&](std::string_view key) {
    const std::chrono::nanoseconds since_epoch(read<std::int64_t>(member(json, key), key));
    expect(since_epoch.count() >= 0, key, "a time since 1970");
    return Span::Time(std::chrono::duration_cast<Span::Time::duration>(since_epoch));
  };
  Span span{.id = read_span_id(json, "id"),
            .parent = member(json, "parent").is_null() ? 0 : read_span_id(json, "parent"),
            .start = time("start_ns"),
            .end = time("end_ns"),
            .data = span_of_kind(string_member(json, "kind"))};
  field_reader(json)("error", span.error);
  std::visit([&](auto& data) { each_field(data, field_reader(json)); }, span.data);
  return span;
}

template <class T>
T read(const Json& json, std::string_view key) {
  if constexpr (std::same_as<T, Item>) {
    return Item::from_json(json);
  } else if constexpr (std::same_as<T, std::string>) {
    expect(json.is_string(), key, "text");
    return json.get<T>();
  } else if constexpr (std::same_as<T, bool>) {
    expect(json.is_boolean(), key, "true or false");
    return json.get<T>();
  } else if constexpr (std::integral<T>) {
    expect(json.is_number_unsigned() ? std::in_range<T>(json.get<std::uint64_t>())
                                     : json.is_number_integer() && std::is_signed_v<T>,
           key, "a whole number in range");
    return json.get<T>();
  } else if constexpr (Optional<T>) {
    return read<typename T::value_type>(json, key);
  } else if constexpr (List<T>) {
    expect(json.is_array(), key, "a list");
    T list;
    for (const Json& element : json) list.push_back(read<typename T::value_type>(element, key));
    return list;
  } else {
    expect(json.is_object(), key, "an object");
    T record;
    if constexpr (std::same_as<T, Span>) {
      record = read_span(json);
    } else if constexpr (std::same_as<T, Metadata>) {
      for (const auto& entry : json.items()) record[entry.key()] = read<std::string>(entry.value(), key);
    } else {
      each_field(record, field_reader(json));
    }
    return record;
  }
}

inline Trace read_trace(const Json& json) {
  if (string_member(json, "format") != format) throw JsonError("not a paddock trace");
  if (const auto found = read<std::int64_t>(member(json, "version"), "version"); found != version) {
    throw JsonError(concat({"the trace has version ", std::to_string(found), ", but this paddock reads version ",
                            std::to_string(version)}));
  }
  Trace trace{.info = read<TraceInfo>(member(json, "trace"), "trace"),
              .spans = read<std::vector<Span>>(member(json, "spans"), "spans")};
  field_reader(json)("dropped", trace.dropped);
  return trace;
}

}  // namespace detail::trace_json

PADDOCK_INLINE std::string to_json(const Trace& trace) {
  std::string out = "{";
  const auto field = detail::trace_json::field_writer(out);
  field("format", detail::trace_json::format), field("version", detail::trace_json::version);
  field("trace", trace.info), field("dropped", trace.dropped), field("spans", trace.spans);
  out += '}';
  return out;
}

PADDOCK_INLINE Trace trace_from_json(std::string_view text) {
  return detail::trace_json::read_trace(detail::parse_json(text));
}

PADDOCK_INLINE std::vector<Trace> traces_from_json_lines(std::string_view text) {
  std::vector<Trace> traces;
  std::map<std::string, std::size_t> positions;
  const auto all = detail::lines::split(detail::lines::without_bom(text));
  for (const auto& [index, line] : ranges::views::enumerate(all)) {
    if (line.find_first_not_of(" \t\r\n") == std::string_view::npos) continue;
    if (line.starts_with('{') && !Json::accept(line)) {
      if (!traces.empty() && index + 1 < all.size()) ++traces.back().dropped;
      continue;
    }
    Trace part;
    try {
      part = trace_from_json(detail::lines::without_ending(line));
    } catch (const JsonError& error) {
      throw JsonError(detail::concat({"line ", std::to_string(index + 1), ": ", error.what()}));
    }
    const auto [position, is_new] = positions.try_emplace(part.info.id, traces.size());
    if (is_new) traces.push_back({.info = std::move(part.info)});
    Trace& whole = traces[position->second];
    whole.dropped += part.dropped;
    std::ranges::move(part.spans, std::back_inserter(whole.spans));
  }
  return traces;
}

}  // namespace paddock
