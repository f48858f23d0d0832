#pragma once

// A reply's grounding and citation metadata, as the citations of its messages.

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/item.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/gemini/limits.hpp>
#include <paddock/detail/models/reply_reader.hpp>

namespace paddock::detail::gemini {

class CitationReader {
 public:
  /// Takes what one chunk's candidate says. In a stream, a later chunk may refer to an earlier one's sources.
  void read(const Json& candidate) {
    const Json& grounding = member(candidate, "groundingMetadata");
    for (const Json& chunk : member(grounding, "groundingChunks")) {
      // A chunk's one member is named for its kind, such as `web` or `retrievedContext`.
      if (afford(sizeof(Citation))) sources_.push_back(source_in(chunk.empty() ? chunk : chunk.front()));
    }
    for (const Json& support : member(grounding, "groundingSupports")) {
      for (const Json& index : member(support, "groundingChunkIndices")) {
        if (index.is_number_unsigned()) claim(member(support, "segment"), index.get<std::size_t>(), {});
      }
    }
    for (const std::string_view key : {"citationSources", "citations"}) {
      for (const Json& recited : member(member(candidate, "citationMetadata"), key)) {
        claim(recited, no_index, source_in(recited));
      }
    }
  }

  /// Adds the citations to `messages`. `part_starts` has the offset of each part in the messages' joined text.
  void attach(std::span<Message* const> messages, std::span<const std::size_t> part_starts) {
    if (claims_.empty() || messages.empty()) return;
    std::string text;
    std::vector<std::size_t> starts;
    for (const Message* message : messages) {
      starts.push_back(text.size());
      text += message->text;
    }
    for (const Claim& claim : claims_) {
      const Citation& source = claim.index < sources_.size() ? sources_[claim.index] : claim.source;
      const std::size_t bytes = source.url.size() + source.file_id.size() + source.title.size() + source.quote.size();
      if (bytes == 0 || !afford(bytes)) continue;
      const auto [begin, end] = locate(claim, text, claim.part < part_starts.size() ? part_starts[claim.part] : 0);
      const auto start = std::ranges::upper_bound(starts, begin) - 1;
      Message& message = *messages[static_cast<std::size_t>(start - starts.begin())];
      if (message.citations.size() == limits::citations_per_message) continue;
      Citation& citation = message.citations.emplace_back(source);
      citation.begin = utf8_head(message.text, begin - *start).size();
      citation.end = utf8_head(message.text, end - *start).size();
    }
  }

 private:
  static constexpr std::size_t no_index = std::string_view::npos;

  /// A passage of the reply, and its source or the index of that.
  struct Claim {
    std::size_t part;
    std::size_t begin;
    std::size_t end;
    std::string passage;
    std::size_t index;
    Citation source;
  };

  static Citation source_in(const Json& source) {
    const auto either = [&](std::string_view key, std::string_view other) {
      return std::string(string_member(source, source.contains(key) ? key : other));
    };
    return {.url = either("uri", "sourceUri"),
            .file_id = either("documentName", "fileSearchStore"),
            .title = std::string(string_member(source, "title")),
            .quote = std::string(string_member(source, "text"))};
  }

  /// Citations past the limit are left out.
  bool afford(std::size_t bytes) {
    bytes_ += bytes;
    return bytes_ <= limits::gemini_citation_bytes;
  }

  void claim(const Json& segment, std::size_t index, Citation source) {
    const auto number = [&](std::string_view key) { return static_cast<std::size_t>(token_count(segment, key)); };
    const std::string_view passage = string_member(segment, "text");
    if (!afford(sizeof(Claim) + passage.size())) return;
    claims_.push_back({number("partIndex"), number("startIndex"), number("endIndex"), std::string(passage), index,
                       std::move(source)});
  }

  /// Offsets count from the start of a part, or in a stream from the start of the text. The passage tells which.
  std::pair<std::size_t, std::size_t> locate(const Claim& claim, std::string_view text, std::size_t part_start) {
    if (!claim.passage.empty()) {
      for (const std::size_t at : {part_start + claim.begin, claim.begin}) {
        if (at <= text.size() && text.substr(at).starts_with(claim.passage)) return {at, at + claim.passage.size()};
      }
      const std::size_t at = ++searches_ <= limits::gemini_citation_searches ? text.find(claim.passage) : no_index;
      if (at != no_index) return {at, at + claim.passage.size()};
    }
    const std::size_t end = std::min(part_start + claim.end, text.size());
    return {std::min(part_start + claim.begin, end), end};
  }

  std::vector<Citation> sources_;
  std::vector<Claim> claims_;
  std::size_t bytes_ = 0;
  std::size_t searches_ = 0;
};

}  // namespace paddock::detail::gemini
