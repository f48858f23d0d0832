#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Splits names and prose into words, in a form in which a query and a tool can be compared. It ignores the locale.

namespace paddock::detail::tool_search {

using Word = std::u32string;

/// Removes and returns the first character of `text`. Bytes that are not UTF-8 give a space.
inline char32_t take_character(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  text.remove_prefix(1);
  if (lead < 0x80U) return lead;
  if (lead < 0xC2U || lead > 0xF4U) return U' ';
  const unsigned more = lead >= 0xF0U ? 3 : lead >= 0xE0U ? 2 : 1;
  char32_t character = lead & (0x3FU >> more);
  for (unsigned i = 0; i < more; ++i) {
    if (text.empty() || (static_cast<unsigned char>(text.front()) & 0xC0U) != 0x80U) return U' ';
    character = (character << 6U) | (static_cast<unsigned char>(text.front()) & 0x3FU);
    text.remove_prefix(1);
  }
  return character;
}

constexpr bool is_between(char32_t c, char32_t first, char32_t last) { return c >= first && c <= last; }

/// Covers the Latin, Greek and Cyrillic scripts.
constexpr char32_t to_lower(char32_t c) {
  if (is_between(c, U'A', U'Z') || is_between(c, 0xC0, 0xDE) || is_between(c, 0x391, 0x3AB) ||
      is_between(c, 0x410, 0x42F)) {
    return c + 0x20;
  }
  if (is_between(c, 0x400, 0x40F)) return c + 0x50;
  // In these blocks, each capital is followed by its small letter.
  if (is_between(c, 0x100, 0x137) || is_between(c, 0x14A, 0x177) || is_between(c, 0x48A, 0x4BF) ||
      is_between(c, 0x1E00, 0x1EFF)) {
    return c | 1U;
  }
  return is_between(c, 0x139, 0x148) || is_between(c, 0x179, 0x17E) ? c + (c & 1U) : c;
}

constexpr char32_t without_accent(char32_t c) {
  constexpr std::u32string_view accented = U"àáâãäåçèéêëìíîïñòóôõöøùúûüýÿάέήίόύώςё";
  constexpr std::u32string_view plain = U"aaaaaaceeeeiiiinoooooouuuuyyαεηιουωσе";
  static_assert(accented.size() == plain.size());
  const std::size_t found = c < 0x80 ? std::u32string_view::npos : accented.find(c);
  return found == std::u32string_view::npos ? c : plain[found];
}

/// `unspaced` is a character of a script that does not separate its words, such as Chinese or Thai.
enum class CharacterKind : std::uint8_t { separator, digit, lower, upper, unspaced };

constexpr bool is_ideograph(char32_t c) {
  return is_between(c, 0x3400, 0x9FFF) || is_between(c, 0xF900, 0xFAFF) || is_between(c, 0x20000, 0x3FFFF);
}

constexpr CharacterKind kind_of(char32_t c) {
  using enum CharacterKind;
  if (is_between(c, U'a', U'z')) return lower;
  if (is_between(c, U'0', U'9')) return digit;
  if (c == 0xD7 || c == 0xF7) return separator;
  if (to_lower(c) != c) return upper;
  if (is_ideograph(c) || is_between(c, 0xE00, 0xEFF) || is_between(c, 0x1000, 0x109F) ||
      is_between(c, 0x1780, 0x17FF) || is_between(c, 0x3040, 0x30FF) || is_between(c, 0xAC00, 0xD7AF)) {
    return unspaced;
  }
  const bool is_punctuation = c < 0xC0 || c == 0x60C || c == 0x61F || c == 0x964 || is_between(c, 0x2000, 0x303F);
  return is_punctuation || c >= 0xFE00 ? separator : lower;
}

/// Removes English endings, so that "queries" and "query", or "created" and "creates", become the same.
inline Word stem(Word word) {
  const auto cut = [&](std::u32string_view ending, std::size_t shortest_rest) {
    const bool fits = word.size() >= ending.size() + shortest_rest && word.ends_with(ending);
    if (fits) word.resize(word.size() - ending.size());
    return fits;
  };
  if (cut(U"ies", 2) || cut(U"ied", 2)) return word + U'y';
  if (!word.ends_with(U"ss")) cut(U"s", 2);
  if ((cut(U"ing", 3) || cut(U"ed", 3)) && word.size() > 3 && word.back() == word[word.size() - 2] &&
      word.back() != U'l' && word.back() != U's') {
    word.pop_back();
  }
  // "statuses" has now become "statuse", and "status" has become "statu".
  if (cut(U"e", 3) && word.ends_with(U"us")) word.pop_back();
  return word;
}

inline Word normal_form(std::u32string_view text) {
  while (text.size() > 1 && text.front() == U'0') text.remove_prefix(1);
  Word word(text);
  for (char32_t& c : word) c = without_accent(to_lower(c));
  return stem(std::move(word));
}

/// Adds the parts of a word such as "getHTTPStatus2". The whole is added too, so that "github" finds "GitHub".
inline void add_spaced_words(std::u32string_view run, std::vector<Word>& words) {
  using enum CharacterKind;
  std::size_t begin = 0;
  for (std::size_t i = 1; i < run.size(); ++i) {
    const CharacterKind before = kind_of(run[i - 1]);
    const CharacterKind here = kind_of(run[i]);
    const bool starts_word = i + 1 < run.size() && kind_of(run[i + 1]) == lower && run.substr(i + 1) != U"s";
    if ((before == digit) != (here == digit) || (here == upper && (before == lower || starts_word))) {
      words.push_back(normal_form(run.substr(begin, i - begin)));
      begin = i;
    }
  }
  words.push_back(normal_form(run.substr(begin)));
  if (begin != 0) words.push_back(normal_form(run));
}

/// Without a dictionary, each pair of neighbouring characters is taken for a word, and so is each ideograph.
inline void add_unspaced_words(std::u32string_view run, std::vector<Word>& words) {
  for (std::size_t i = 0; i < run.size(); ++i) {
    if (i + 1 < run.size()) words.emplace_back(run.substr(i, 2));
    if (run.size() == 1 || is_ideograph(run[i])) words.emplace_back(run.substr(i, 1));
  }
}

inline std::vector<Word> words_of(std::string_view text) {
  std::vector<Word> words;
  Word run;
  bool is_unspaced = false;
  const auto end_run = [&] {
    if (!run.empty()) is_unspaced ? add_unspaced_words(run, words) : add_spaced_words(run, words);
    run.clear();
  };
  while (!text.empty()) {
    const char32_t c = take_character(text);
    const CharacterKind kind = kind_of(c);
    if (kind == CharacterKind::separator || is_unspaced != (kind == CharacterKind::unspaced)) end_run();
    is_unspaced = kind == CharacterKind::unspaced;
    if (kind != CharacterKind::separator) run += c;
  }
  end_run();
  return words;
}

inline bool is_filler(const Word& word) {
  constexpr std::array<std::u32string_view, 16> fillers{U"a",  U"an", U"and", U"for", U"from", U"i",   U"in", U"is",
                                                        U"me", U"my", U"of",  U"on",  U"that", U"the", U"to", U"with"};
  return std::ranges::find(fillers, word) != fillers.end();
}

/// Returns 1 for the same word, and less for words that begin alike. That covers abbreviations, and the endings of
/// languages other than English.
inline double likeness(const Word& a, const Word& b) {
  constexpr std::size_t shortest_prefix = 4;
  if (a.front() != b.front()) return 0;
  if (a == b) return 1;
  const auto common = static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  const auto has_digit = [](const Word& word) { return word.find_first_of(U"0123456789") != Word::npos; };
  const bool is_alike = common >= shortest_prefix && common + 2 >= std::min(a.size(), b.size());
  return is_alike && !has_digit(a) && !has_digit(b) ? 0.4 : 0;
}

}  // namespace paddock::detail::tool_search
