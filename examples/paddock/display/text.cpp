#include "text.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>

namespace program {
namespace {

std::string replaced(std::string_view text, char from, std::string_view to) {
  std::string result;
  for (const char& c : text) result += c == from ? to : std::string_view(&c, 1);
  return result;
}

}  // namespace

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    lines.push_back(line);
  }
  return lines;
}

std::size_t character_start(std::string_view text, std::size_t offset) {
  while (offset > 0 && (static_cast<unsigned char>(text[offset]) & 0xC0U) == 0x80U) --offset;
  return offset;
}

std::string first_line(std::string_view text, std::size_t max_bytes) {
  text = text.substr(0, text.find_last_not_of("\r\n") + 1);
  const std::size_t end = std::min({text.find_first_of("\r\n"), text.size(), max_bytes});
  if (end == text.size()) return std::string(text);
  return std::string(text.substr(0, character_start(text, end))) + " …";
}

std::string on_one_line(std::string_view text) { return replaced(text, '\n', "\\n"); }

std::string padded(std::string_view text, std::size_t columns) {
  return std::string(text).append(columns - std::min(columns, text.size()), ' ');
}

std::string counted(std::uint64_t number, std::string_view noun) {
  return std::to_string(number) + " " + std::string(noun) + (number == 1 ? "" : "s");
}

std::string size_text(std::uint64_t bytes) {
  if (bytes < 1000) return counted(bytes, "byte");
  std::uint64_t tenths = bytes / 100;
  std::string_view units = "kMGTPE";
  for (; tenths >= 10'000; tenths /= 1000) units.remove_prefix(1);
  return std::to_string(tenths / 10) + "." + std::to_string(tenths % 10) + " " + units.front() + "B";
}

std::string shell_word(std::string_view text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c >= 0x80 ||
           std::string_view("+,-./:@_").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  return in_quotes(replaced(text, '\'', R"('\'')"));
}

std::string in_quotes(std::string_view text) { return "'" + std::string(text) + "'"; }

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace program
