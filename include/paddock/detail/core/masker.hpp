#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>

namespace paddock::detail {

/// The text that replaces a hidden value.
inline constexpr std::string_view mask_mark = "[redacted]";

/// Whether a variable, a header or a parameter of this name holds a credential, as `FORGE_TOKEN` and `x-api-key` do.
PADDOCK_INLINE bool names_credential(std::string_view name);

/// Whether `value` begins as the tokens of a well-known service do, such as `ghp_`.
PADDOCK_INLINE bool looks_like_token(std::string_view value);

/// Whether `value` is so unlike an ordinary word or number that it can be hidden wherever it occurs.
PADDOCK_INLINE bool is_distinctive(std::string_view value);

/// Hides values in text. Values that overlap are hidden together, so no part of either shows. Once it is filled, any
/// number of threads may use it.
class Masker {
 public:
  struct Span {
    std::size_t begin;
    std::size_t end;
  };

  /// Hides `value` wherever it occurs, however short it is. A distinctive one is also hidden in its JSON-escaped,
  /// percent-encoded and base64 forms. `name` is only for `found_in`.
  PADDOCK_INLINE void hide(std::string_view value, std::string_view name = {});

  /// As `hide`, but a value that is not distinctive is hidden only after its name, as in `NAME=value`.
  PADDOCK_INLINE void hide_named(std::string_view name, std::string_view value);

  /// As `hide`, unless `value` is a mere word or number or has under six bytes. Use it for text such as an error
  /// message, where masking a harmless word does little damage.
  PADDOCK_INLINE void hide_strictly(std::string_view value);

  /// Hides the credentials in a variable: all of its value if `name` is that of a credential or the value looks like a
  /// token, and those of any URL or connection string in it.
  PADDOCK_INLINE void hide_variable(std::string_view name, std::string_view value);

  /// Also hides all that `other` does, which is shared and not copied.
  PADDOCK_INLINE void add(std::shared_ptr<const Masker> other);

  [[nodiscard]] bool empty() const { return reach_ == 0; }

  /// `text` with each value replaced by `mask_mark`.
  [[nodiscard]] PADDOCK_INLINE std::string operator()(std::string text) const;

  /// Where `parts` of `text` lie once it is masked. A part that had some of a value has all of its mark.
  [[nodiscard]] PADDOCK_INLINE std::vector<Span> locate(std::string_view text, std::vector<Span> parts) const;

  [[nodiscard]] PADDOCK_INLINE bool finds(std::string_view text) const;

  /// The names of the values in `text`, sorted. If none has a name, there is one empty name.
  [[nodiscard]] PADDOCK_INLINE std::vector<std::string> found_in(std::string_view text) const;

  /// The most bytes that are needed to recognise a value.
  [[nodiscard]] std::size_t reach() const { return reach_; }

 private:
  friend class MaskedStream;

  struct Pattern {
    std::string text;
    std::string name;
    std::size_t before = 0;  ///< This many bytes at the start of `text` locate the value, and are not hidden.
    std::size_t after = 0;   ///< The same, at its end.
    bool ends_word = false;  ///< Whether no letter or digit may follow.
  };

  template <class Visit>
  void for_each_pattern(const Visit& visit) const {
    for (const Pattern& pattern : patterns_) visit(pattern);
    for (const auto& part : parts_) part->for_each_pattern(visit);
  }

  PADDOCK_INLINE void add_pattern(Pattern pattern);
  PADDOCK_INLINE void hide_in_urls(std::string_view name, std::string_view text);
  PADDOCK_INLINE void hide_in_settings(std::string_view name, std::string_view text);

  /// Where `pattern` next occurs in `text`, at or after `from`. Unless `is_whole`, more text may follow.
  [[nodiscard]] static PADDOCK_INLINE std::size_t find(const Pattern& pattern, std::string_view text, std::size_t from,
                                                       bool is_whole);

  /// What is to be hidden in `text`, in order of beginning.
  [[nodiscard]] PADDOCK_INLINE std::vector<Span> spans(std::string_view text, bool is_whole) const;

  /// Where the first value begins that further text could complete. The size of `text` if there is none.
  [[nodiscard]] PADDOCK_INLINE std::size_t undecided_from(std::string_view text) const;

  /// The length of the longest start of `text` that is the end of a value.
  [[nodiscard]] PADDOCK_INLINE std::size_t leftover_in(std::string_view text) const;

  std::vector<Pattern> patterns_;
  std::vector<std::shared_ptr<const Masker>> parts_;
  std::size_t reach_ = 0;
};

/// Masks text that arrives in pieces, with the same result wherever it is split. It keeps about `Masker::reach` bytes,
/// and holds back only what may be the beginning of a value, so lines and events pass without delay.
class MaskedStream {
 public:
  enum class Mark : std::uint8_t {
    word,      ///< `mask_mark`.
    same_size  ///< An asterisk for each byte, so that a `Content-Length` stays true.
  };

  PADDOCK_INLINE explicit MaskedStream(std::shared_ptr<const Masker> masker, Mark mark = Mark::word);

  /// Takes the next piece, and returns what can now be passed on.
  [[nodiscard]] PADDOCK_INLINE std::string add(std::string_view bytes);

  /// Call it when the source is idle. Returns what is held back, if that is too short to reveal a value. If it turns
  /// out to be the beginning of one, the rest is still hidden.
  [[nodiscard]] PADDOCK_INLINE std::string pause();

  /// Call it when bytes are missing before the next piece. Returns what is held back. The parts of values on both sides
  /// of the cut are hidden.
  [[nodiscard]] PADDOCK_INLINE std::string cut();

  /// Ends the text, and returns what is held back. The next piece begins another text.
  [[nodiscard]] PADDOCK_INLINE std::string finish();

 private:
  /// A part of a value that is shorter than this is more likely to be ordinary text, and reveals nothing.
  static constexpr std::size_t min_revealing_bytes = 4;

  /// Passes on what lies before `end`, and the whole of each span that begins there.
  PADDOCK_INLINE std::string release(const std::vector<Masker::Span>& spans, std::size_t end);

  std::shared_ptr<const Masker> masker_;
  Mark mark_;
  std::string recent_;
  std::size_t passed_ = 0;  // how much of `recent_` has been passed on
  bool in_mark_ = false;    // whether the last of that was hidden
  bool after_cut_ = false;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/core/masker.ipp>
#endif
