#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/models/replay/json_layout.hpp>
#include <paddock/detail/models/replay/limits.hpp>
#include <paddock/detail/models/replay/outcome.hpp>
#include <paddock/detail/models/replay/request_parts.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/models/replay_error.hpp>

// Reads a recording. docs/formats.md describes the file.
namespace paddock::detail::replay {

inline constexpr std::string_view format_name = "paddock.recording";
inline constexpr int format_version = 1;

using PartIndex = std::uint32_t;

struct Exchange {
  std::vector<PartIndex> parts{};  ///< Those of the request, then the items of the reply.
  std::size_t request_size = 0;
  Outcome outcome{};
  std::optional<ModelTraits> traits{};  ///< Set if this exchange changed them.

  [[nodiscard]] std::span<const PartIndex> request() const { return std::span(parts).first(request_size); }
};

struct Recording {
  ModelTraits traits{};
  std::vector<Part> parts{};
  std::vector<Exchange> exchanges{};
};

/// Stands for parts of an earlier exchange.
struct Repeat {
  std::size_t repeats = 0;             ///< The exchange, counted from 1.
  std::size_t from = 0;                ///< How many of its parts to skip.
  std::optional<std::size_t> count{};  ///< By default, all the rest.
};

class RecordingReader {
 public:
  explicit RecordingReader(std::filesystem::path file) : file_(std::move(file)) {}

  /// Throws RecordingError.
  Recording read() && {
    std::string place;
    try {
      Json json = parse();
      recording_.traits = from_sparse_json<ModelTraits>(member(json, "model"), "model");
      Json exchanges = take_list(json, "exchanges");
      if (exchanges.size() > limits::recording_exchanges) {
        refuse(concat({"has more than ", std::to_string(limits::recording_exchanges), " exchanges"}));
      }
      for (Json& exchange : exchanges) {
        place = concat({" in exchange ", std::to_string(recording_.exchanges.size() + 1)});
        join_lines(exchange);
        add_exchange(std::move(exchange));
      }
    } catch (const TruncatedJsonError&) {
      refuse("is cut short. Record it again");
    } catch (const JsonError& error) {
      refuse(concat({"is damaged", place, ": ", printable(error.what())}));
    }
    return std::move(recording_);
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    throw RecordingError(concat({"the recording '", printable(file_.native()), "' ", why}));
  }

  [[nodiscard]] Json parse() const {
    const Fd file = os::open(file_, Open::no_block | Open::no_terminal);
    const auto status = os::status(file);
    if (!status) refuse("cannot be read: " + std::generic_category().message(errno));
    if (!status->is_file()) refuse("is not a regular file");
    if (status->size > limits::recording_bytes) {
      refuse(concat({"is larger than ", std::to_string(limits::recording_bytes / limits::mib), " MiB"}));
    }
    const std::string bytes = read_all(file);
    const std::string_view text = lines::trim(lines::without_bom(bytes));
    if (text.empty()) refuse("is empty. Delete it, and record it again");
    if (text.substr(0, 4).find('\0') != std::string_view::npos) refuse("is not UTF-8 text");
    Json json = text.starts_with('{') ? parse_json(text) : Json();
    if (string_member(json, "format") != format_name) refuse("is not a file that a RecordingModel wrote");
    const Json& version = member(json, "version");
    if (!version.is_number_unsigned() || version == 0)
      throw JsonError("its version is missing, or is not a whole number");
    if (version != format_version) {
      refuse(concat({"has version ", dump_json(version), ", from a newer version of paddock"}));
    }
    return json;
  }

  void add_exchange(Json json) {
    Exchange exchange;
    for (Json& entry : take_list(json, "request")) {
      entry.contains("repeats") ? repeat(from_sparse_json<Repeat>(entry, "request"), exchange)
                                : add_part(part_from_json(std::move(entry)), exchange);
    }
    exchange.request_size = exchange.parts.size();
    // Repeats refer to exchanges by their places, so one that is lost would change what the others mean.
    if (member(json, "exchange") != recording_.exchanges.size() + 1) throw JsonError("it has another number");
    if (json.contains("model")) exchange.traits = from_sparse_json<ModelTraits>(member(json, "model"), "model");
    json.erase("model");
    if (json.size() == 2 && member(json, "error").is_object()) {
      exchange.outcome = failure_from_json(member(json, "error"));
    } else if (json.size() == 2 && json.contains("reply")) {
      ModelResponse reply = reply_from_json(std::move(json["reply"]));
      for (const Item& item : reply.items) add_part({Part::Kind::item, item_to_json(item)}, exchange);
      exchange.outcome = std::move(reply);
    } else {
      throw JsonError("it needs either a 'reply' or an 'error', and nothing more");
    }
    recording_.exchanges.push_back(std::move(exchange));
  }

  static Part part_from_json(Json json) {
    const std::string key = json.is_object() && json.size() == 1 ? json.begin().key() : "";
    const auto found = std::ranges::find(Part::kind_names, key);
    if (found == Part::kind_names.end()) throw JsonError("a part of the request is of no known kind");
    Part part{static_cast<Part::Kind>(found - Part::kind_names.begin()), std::move(json[key])};
    if (part.kind == Part::Kind::item) (void)Item::from_json(part.content);
    return part;
  }

  void add_part(Part part, Exchange& exchange) {
    count_parts(1);
    exchange.parts.push_back(static_cast<PartIndex>(recording_.parts.size()));
    recording_.parts.push_back(std::move(part));
  }

  void repeat(const Repeat& range, Exchange& exchange) {
    if (range.repeats == 0 || range.repeats > recording_.exchanges.size()) {
      throw JsonError("it repeats an exchange that does not come before it");
    }
    const std::span<const PartIndex> earlier = recording_.exchanges[range.repeats - 1].parts;
    if (range.from > earlier.size() || range.count.value_or(0) > earlier.size() - range.from) {
      throw JsonError("it repeats more parts than the earlier exchange has");
    }
    const auto parts = earlier.subspan(range.from, range.count.value_or(earlier.size() - range.from));
    count_parts(parts.size());
    exchange.parts.insert(exchange.parts.end(), parts.begin(), parts.end());
  }

  void count_parts(std::size_t more) {
    part_count_ += more;
    if (part_count_ <= limits::recording_parts) return;
    refuse(concat({"has more than ", std::to_string(limits::recording_parts), " parts in its requests"}));
  }

  std::filesystem::path file_;
  Recording recording_;
  std::size_t part_count_ = 0;
};

}  // namespace paddock::detail::replay
