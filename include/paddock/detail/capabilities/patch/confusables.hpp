#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/encoding.hpp>

// Normalises characters that look alike, and those that models tend to replace when they copy text.
namespace paddock::detail::confusables {

/// Removes and returns the first UTF-8 character of `text`, which must not be empty.
constexpr std::string_view pop_character(std::string_view& text) {
  const int length = std::countl_one(static_cast<unsigned char>(text.front()));
  const std::string_view character = text.substr(0, static_cast<std::size_t>(std::clamp(length, 1, 4)));
  text.remove_prefix(character.size());
  return character;
}

/// The first text stands for each character of the second.
using Variants = std::pair<std::string_view, std::string_view>;

inline constexpr std::array variants{
    Variants{"-", "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\uFE63"},
    Variants{"'", "\u2018\u2019\u201A\u201B\u2032\u02BC"},
    Variants{"\"", "\u201C\u201D\u201E\u201F\u2033"},
    Variants{"...", "\u2026"},
    Variants{" ", "\u00A0\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A\u202F\u205F\u3000"},
    Variants{"", "\u00AD\u200B\u200C\u200D\u2060\uFE0E\uFE0F\uFEFF"}};

/// Each character of `composed` decomposes into the character at the same position in `letters`, followed by `mark`.
struct Accented {
  std::string_view mark{};
  std::string_view composed{};
  std::string_view letters{};
};

inline constexpr std::array accented{
    Accented{"\u0300", "ÀÈÌÒÙàèìòùЀЍѐѝ", "AEIOUaeiouЕИеи"},
    Accented{"\u0301", "ÁÉÍÓÚÝáéíóúýĆćĹĺŃńŔŕŚśŹźΆΈΉΊΌΎΏάέήίόύώЃЌѓќ", "AEIOUYaeiouyCcLlNnRrSsZzΑΕΗΙΟΥΩαεηιουωГКгк"},
    Accented{"\u0302", "ÂÊÎÔÛâêîôûĈĉĜĝĤĥĴĵŜŝŴŵŶŷ", "AEIOUaeiouCcGgHhJjSsWwYy"},
    Accented{"\u0303", "ÃÑÕãñõĨĩŨũ", "ANOanoIiUu"},
    Accented{"\u0304", "ĀāĒēĪīŌōŪū", "AaEeIiOoUu"},
    Accented{"\u0306", "ĂăĔĕĞğĬĭŎŏŬŭЎЙйў", "AaEeGgIiOoUuУИиу"},
    Accented{"\u0307", "ĊċĖėĠġİŻż", "CcEeGgIZz"},
    Accented{"\u0308", "ÄËÏÖÜäëïöüÿŸΪΫϊϋЁЇёї", "AEIOUaeiouyYΙΥιυЕІеі"},
    Accented{"\u030A", "ÅåŮů", "AaUu"},
    Accented{"\u030B", "ŐőŰű", "OoUu"},
    Accented{"\u030C", "ČčĎďĚěĽľŇňŘřŠšŤťŽž", "CcDdEeLlNnRrSsTtZz"},
    Accented{"\u0327", "ÇçĢģĶķĻļŅņŖŗŞşŢţ", "CcGgKkLlNnRrSsTt"},
    Accented{"\u0328", "ĄąĘęĮįŲų", "AaEeIiUu"},
    Accented{"\u3099", "がぎぐげござじずぜぞだぢづでどばびぶ", "かきくけこさしすせそたちつてとはひふ"},
    Accented{"\u3099", "べぼゔゞガギグゲゴザジズゼゾダヂヅデ", "へほうゝカキクケコサシスセソタチツテ"},
    Accented{"\u3099", "ドバビブベボヴ", "トハヒフヘホウ"},
    Accented{"\u309A", "ぱぴぷぺぽパピプペポ", "はひふへほハヒフヘホ"}};

inline const std::unordered_map<std::string_view, std::string>& replacements() {
  static const auto table = [] {
    std::unordered_map<std::string_view, std::string> made;
    for (auto [plain, characters] : variants) {
      while (!characters.empty()) made.emplace(pop_character(characters), plain);
    }
    for (auto [mark, composed, letters] : accented) {
      while (!composed.empty()) made.emplace(pop_character(composed), concat({pop_character(letters), mark}));
    }
    return made;
  }();
  return table;
}

constexpr bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

/// Returns a normal form, which is equal for all texts that look the same.
inline std::string fold(std::string_view text) {
  const auto& table = replacements();
  std::string folded;
  while (!text.empty()) {
    const std::string_view character = pop_character(text);
    const auto found = character.size() > 1 ? table.find(character) : table.end();
    folded += found != table.end() ? std::string_view(found->second) : character;
  }
  return folded;
}

/// A model has copied the line `original` as `typed`, and then changed it to `edited`. Returns `edited`, but with the
/// characters of `original` in the prefix and the suffix that the change did not touch.
inline std::string restore_original_characters(std::string_view original, std::string_view typed,
                                               std::string_view edited) {
  if (original == typed || fold(original) != fold(typed)) return std::string(edited);
  const auto characters_of = [](std::string_view text) {
    std::vector<std::string_view> characters;
    while (!text.empty()) characters.push_back(pop_character(text));
    return characters;
  };
  const auto before = characters_of(typed);
  const auto after = characters_of(edited);
  const auto start = std::ranges::mismatch(before, after);
  const auto end = std::mismatch(before.rbegin(), std::make_reverse_iterator(start.in1), after.rbegin(),
                                 std::make_reverse_iterator(start.in2));
  std::size_t head = 0;
  std::size_t tail = 0;
  for (const auto character : std::span(before.begin(), start.in1)) head += fold(character).size();
  for (const auto character : std::span(end.first.base(), before.end())) tail += fold(character).size();

  // If the change starts or ends inside a character of the original, the normal form of that character is used.
  const std::size_t tail_start = fold(typed).size() - tail;
  std::string front;
  std::string back;
  std::size_t at = 0;
  for (const auto character : characters_of(original)) {
    const std::string plain = fold(character);
    if (at + plain.size() <= head) {
      front += character;
    } else if (at >= tail_start) {
      back += character;
    } else {
      if (at < head) front += plain.substr(0, head - at);
      if (at + plain.size() > tail_start) back += plain.substr(tail_start - at);
    }
    at += plain.size();
  }
  for (const auto character : std::span(start.in2, end.second.base())) front += character;
  return front + back;
}

/// Describes the first character of `text` in words, so that even an invisible one can be identified.
inline std::string describe_first_character(std::string_view text) {
  if (text.empty()) return "the end of the line";
  if (text.front() == ' ') return "a space";
  if (text.front() == '\t') return "a tab";
  const std::string valid = to_utf8(text.substr(0, 4));
  std::string_view rest = valid;
  const std::string_view character = pop_character(rest);
  if (character.front() > ' ' && character.front() <= '~') return concat({"'", character, "'"});
  unsigned code =
      static_cast<unsigned char>(character.front()) & (character.size() == 1 ? 0x7FU : 0x7FU >> character.size());
  for (const char c : character.substr(1)) code = code << 6U | (static_cast<unsigned char>(c) & 0x3FU);
  std::string digits;
  for (; code != 0 || digits.size() < 4; code >>= 4U) digits.insert(0, 1, upper_hex_digits[code & 0xFU]);
  return concat({"'", printable(character), "' (U+", digits, ")"});
}

}  // namespace paddock::detail::confusables
