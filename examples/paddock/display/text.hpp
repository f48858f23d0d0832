#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/error.hpp>

namespace program {

namespace pd = paddock;

/// Without their endings.
std::vector<std::string_view> lines_of(std::string_view text);

/// `offset`, moved back to the start of the UTF-8 character that it lies in.
std::size_t character_start(std::string_view text, std::size_t offset);

/// The start of the first line, with "…" if anything is left out.
std::string first_line(std::string_view text, std::size_t max_bytes);

/// All of `text`, with each line break written as `\n`.
std::string on_one_line(std::string_view text);

/// For a column of ASCII text.
std::string padded(std::string_view text, std::size_t columns);

/// "1 file", "2 files".
std::string counted(std::uint64_t number, std::string_view noun);

/// "12 bytes", "3.4 MB".
std::string size_text(std::uint64_t bytes);

/// `text` as one word of a shell command.
std::string shell_word(std::string_view text);

/// `text` in single quotes, for a message.
std::string in_quotes(std::string_view text);

/// Empty if it is not set.
std::string variable(const char* name);

}  // namespace program
