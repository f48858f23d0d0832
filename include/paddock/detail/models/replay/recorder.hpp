#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/replay/growing_file.hpp>
#include <paddock/detail/models/replay/recording.hpp>
#include <paddock/detail/models/replay/request_parts.hpp>
#include <paddock/detail/models/replay/scrubber.hpp>
#include <paddock/models/replay_error.hpp>
#include <paddock/models/replay_options.hpp>

namespace paddock::detail::replay {

/// Writes a recording. It is for one thread at a time.
class Recorder {
 public:
  /// Throws RecordingError if it cannot write beside `file`.
  Recorder(const std::filesystem::path& file, const ModelTraits& traits, const ReplayOptions& options)
      : file_(file), scrubber_(options) {
    report_errors([&] {
      file_ = std::filesystem::weakly_canonical(std::filesystem::absolute(file));
      std::filesystem::create_directories(file_.parent_path());
      os_require(os::can_write(file_.parent_path()), "open");
      replaces_file_ = std::filesystem::exists(file_);
      if (replaces_file_ && !std::filesystem::is_regular_file(file_)) refuse("it is not a regular file");
    });
    traits_ = scrubbed(to_sparse_json(traits));
    text_ = concat({"{\n  \"format\": \"", format_name, "\",\n  \"version\": ", std::to_string(format_version),
                    ",\n  \"model\": ", laid_out(traits_, 1), ",\n  \"exchanges\": ["});
  }

  /// Until a request succeeds, nothing is written. A bad key then leaves no file that every later run would replay.
  void wait_for_first_reply() { waits_for_reply_ = true; }

  /// Notes that a request ended in a way that cannot be recorded.
  void note_failure() { has_failed_ = true; }

  void add(const ModelRequest& request, const Outcome& outcome, const ModelTraits& traits) {
    const bool had_failed = std::exchange(has_failed_, true);
    const auto* failure = std::get_if<Failure>(&outcome);
    report_errors([&] {
      append(request, outcome, traits);
      if (failure == nullptr) waits_for_reply_ = false;
      if (!waits_for_reply_) output_.publish(replaces_file_ ? draft() : file_, text_);
    });
    // A run recovers from a request that is too long.
    has_failed_ = had_failed || (failure != nullptr && failure->type != Failure::Type::context_length);
  }

  void save() {
    report_errors([&] {
      output_.publish(replaces_file_ ? draft() : file_, text_);
      waits_for_reply_ = false;
      if (!replaces_file_) return;
      os_require(output_.sync() && os::rename(draft(), file_), "rename");
      replaces_file_ = false;
    });
  }

  /// Replaces an earlier recording, unless this one is empty or has failed.
  void save_if_successful() {
    if (replaces_file_ && exchanges_ > 0 && !has_failed_) save();
  }

 private:
  static constexpr std::string_view ending = "\n  ]\n}\n";

  /// The parts of an exchange's request, then the items of its reply.
  struct Sequence {
    std::size_t exchange = 0;
    std::vector<PartIndex> parts{};
  };

  /// A distinct part, and its first place in the latest exchange that has it.
  struct KnownPart {
    Part part;
    std::shared_ptr<const Sequence> sequence{};
    std::size_t position = 0;
  };

  [[nodiscard]] std::filesystem::path draft() const { return file_.native() + ".new"; }

  [[noreturn]] void refuse(std::string_view why) const {
    throw RecordingError(concat({"the recording '", printable(file_.native()), "' cannot be written: ", why}));
  }

  template <class Work>
  void report_errors(const Work& work) const {
    try {
      work();
    } catch (const std::system_error& error) {
      refuse(error.code().message());
    } catch (const JsonError& error) {
      refuse(error.what());
    }
  }

  [[nodiscard]] Json scrubbed(Json json) const {
    for_each_string(json, [&](auto, std::string& text) { text = scrubber_.hide(text); });
    return json;
  }

  PartIndex index_of(Part part) {
    const Digest digest = sha256(concat({part.kind_name(), dump_json(part.content)}));
    const auto [entry, is_new] = indexes_.try_emplace(digest, static_cast<PartIndex>(known_.size()));
    if (is_new) known_.push_back({std::move(part)});
    return entry->second;
  }

  /// Writes each run of parts that an earlier exchange has as a reference to it.
  [[nodiscard]] Json request_to_json(std::span<const PartIndex> parts) const {
    Json list = Json::array();
    while (!parts.empty()) {
      const auto& [part, sequence, position] = known_[parts.front()];
      std::size_t count = 1;
      if (sequence) {
        const auto earlier = std::span(sequence->parts).subspan(position);
        count = static_cast<std::size_t>(std::ranges::mismatch(parts, earlier).in1 - parts.begin());
        Repeat repeat{sequence->exchange, position};
        if (count < earlier.size()) repeat.count = count;
        list.push_back(to_sparse_json(repeat));
      } else {
        list.push_back(Json::object({{std::string(part.kind_name()), part.content}}));
      }
      parts = parts.subspan(count);
    }
    return list;
  }

  void append(const ModelRequest& request, const Outcome& outcome, const ModelTraits& traits) {
    scrubber_.observe(request);
    const auto sequence = std::make_shared<Sequence>(Sequence{
        exchanges_ + 1, cache_.split(request, scrubber_, [&](Part part) { return index_of(std::move(part)); })});
    Json json{{"exchange", sequence->exchange}, {"request", request_to_json(sequence->parts)}};
    const auto* reply = std::get_if<ModelResponse>(&outcome);
    Json& details = json[reply != nullptr ? "reply" : "error"] =
        scrubbed(reply != nullptr ? details_to_json(*reply) : to_sparse_json(std::get<Failure>(outcome)));
    if (reply != nullptr) {
      Json& items = details["items"] = Json::array();
      for (const Item& item : reply->items) {
        Part part = item_part(item, scrubber_);
        items.push_back(part.content);
        sequence->parts.push_back(index_of(std::move(part)));
      }
    }
    Json model = scrubbed(to_sparse_json(traits));
    if (model != traits_) json["model"] = model;
    const std::string text = laid_out(json, 2);
    check_limits(text, sequence->parts.size());
    traits_ = std::move(model);
    text_.append(exchanges_++ == 0 ? "\n    " : ",\n    ").append(text);
    part_count_ += sequence->parts.size();
    for (std::size_t i = sequence->parts.size(); i-- > 0;) {
      known_[sequence->parts[i]].sequence = sequence;
      known_[sequence->parts[i]].position = i;
    }
  }

  /// Refuses an exchange with which the file could not be read.
  void check_limits(std::string_view text, std::size_t parts) const {
    if (exchanges_ == limits::recording_exchanges || part_count_ + parts > limits::recording_parts ||
        text_.size() + text.size() + 2 * ending.size() > limits::recording_bytes) {
      refuse("it would pass the limit on a recording's size. Use a file for each test");
    }
    (void)parse_json(concat({"[[", text, "]]"}));  // it is as deep as this in the file
  }

  std::filesystem::path file_;
  bool replaces_file_ = false;
  bool waits_for_reply_ = false;
  bool has_failed_ = false;

  Scrubber scrubber_;
  PartCache<PartIndex> cache_;
  std::map<Digest, PartIndex> indexes_;
  std::vector<KnownPart> known_;

  Json traits_;       // the latest that were written
  std::string text_;  // the file, without its ending
  std::size_t exchanges_ = 0;
  std::size_t part_count_ = 0;
  GrowingFile output_{ending};
};

}  // namespace paddock::detail::replay
