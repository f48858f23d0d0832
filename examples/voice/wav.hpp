#pragma once

// WAV files, to and from the audio of a realtime session: 16-bit mono at 24 kHz.

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <numbers>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace wav {

inline constexpr std::uint32_t session_rate = 24'000;
inline constexpr std::uint32_t lowest_rate = 4'000;
inline constexpr std::uint32_t highest_rate = 384'000;
inline constexpr std::size_t longest_seconds = 3600;

inline std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) value = value << 8U | static_cast<unsigned char>(bytes[i]);
  return value;
}

inline std::string little_endian(std::uint64_t value, std::size_t size) {
  std::string bytes;
  for (; bytes.size() < size; value >>= 8U) bytes += static_cast<char>(value);
  return bytes;
}

struct Format {
  static constexpr std::uint64_t integers = 1, floats = 3, a_law = 6, mu_law = 7, extensible = 0xFFFE;

  std::uint64_t encoding = 0;
  std::size_t channels = 0;
  std::size_t rate = 0;
  std::size_t width = 0;  ///< Of one channel's sample, in bytes.

  /// From -1 to 1.
  [[nodiscard]] double sample(std::string_view bytes) const {
    const std::uint64_t bits = little_endian(bytes);
    if (encoding == floats) {
      const double value =
          width == 4 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits)) : std::bit_cast<double>(bits);
      return std::isnan(value) ? 0 : std::clamp(value, -1.0, 1.0);
    }
    if (encoding == integers && width == 1) return (static_cast<double>(bits) - 128) / 128;
    if (encoding == integers) return static_cast<double>(static_cast<std::int64_t>(bits << (64 - 8 * width))) / 0x1p63;
    // G.711: a sign, three bits of exponent and four of mantissa.
    const std::uint64_t code = bits ^ (encoding == mu_law ? 0xFFU : 0xD5U);
    const std::uint64_t exponent = code >> 4U & 7U;
    const std::uint64_t raised = ((code & 15U) * 8 + 132) << exponent;
    const std::uint64_t size = encoding == mu_law ? raised - 132 : exponent == 0 ? (code & 15U) * 16 + 8 : raised;
    return static_cast<double>(size) / ((code & 0x80U) != 0 ? -32768 : 32768);
  }
};

inline Format read_format(std::string_view chunk) {
  if (chunk.size() < 16) throw std::runtime_error("its format chunk is cut short");
  const auto field = [&](std::size_t at, std::size_t size) { return little_endian(chunk.substr(at, size)); };
  Format format{field(0, 2), field(2, 2), field(4, 4), (field(14, 2) + 7) / 8};
  if (format.encoding == Format::extensible && chunk.size() >= 26) format.encoding = field(24, 2);
  const bool g711 = format.encoding == Format::a_law || format.encoding == Format::mu_law;
  if (!g711 && format.encoding != Format::integers && format.encoding != Format::floats) {
    throw std::runtime_error("its audio is compressed (encoding " + std::to_string(format.encoding) +
                             "). Save it as PCM");
  }
  const bool floats = format.encoding == Format::floats;
  if (floats ? format.width != 4 && format.width != 8 : format.width < 1 || format.width > (g711 ? 1U : 4U)) {
    throw std::runtime_error("its samples have " + std::to_string(field(14, 2)) + " bits. Save it with 16");
  }
  if (format.channels == 0) throw std::runtime_error("it has no channels");
  if (format.rate < lowest_rate || format.rate > highest_rate) {
    throw std::runtime_error("its rate is " + std::to_string(format.rate) + " Hz, outside 4 to 384 kHz");
  }
  return format;
}

inline void refuse_other_kinds(std::string_view file) {
  if (file.size() >= 12 && file.starts_with("RIFF") && file.substr(8, 4) == "WAVE") return;
  if (file.empty()) throw std::runtime_error("it is empty");
  std::string kind = file.size() >= 8 && file.substr(4, 4) == "ftyp" ? "M4A or MP4" : "";
  for (const auto& [start, name] : {std::pair{"ID3", "MP3"},
                                    {"\xFF\xFB", "MP3"},
                                    {"\xFF\xF3", "MP3"},
                                    {"OggS", "Ogg"},
                                    {"fLaC", "FLAC"},
                                    {"FORM", "AIFF"},
                                    {"\x1A\x45\xDF\xA3", "WebM"},
                                    {"RF64", "RF64"},
                                    {"RIFX", "big-endian RIFX"}}) {
    if (file.starts_with(start)) kind = name;
  }
  throw std::runtime_error(kind.empty() ? "it is not a WAV file. Raw audio goes on standard input"
                                        : "it is " + kind + ", not WAV. Convert it first");
}

/// By a windowed sinc, which also removes what is too high for the new rate.
inline std::string resample(const std::vector<float>& samples, std::size_t rate) {
  const double step = static_cast<double>(rate) / session_rate;
  const double stretch = std::max(step, 1.0);
  const double reach = rate == session_rate ? 0.5 : 8 * stretch;
  std::string pcm;
  for (std::size_t i = 0; i < samples.size() * session_rate / rate; ++i) {
    const double centre = static_cast<double>(i) * step;
    double sum = 0;
    for (auto j = static_cast<std::size_t>(std::ceil(std::max(centre - reach, 0.0)));
         j < samples.size() && static_cast<double>(j) < centre + reach; ++j) {
      const double angle = std::numbers::pi * (static_cast<double>(j) - centre);
      const double weight =
          angle == 0 ? 1 / stretch : std::sin(angle / stretch) / angle * (1 + std::cos(angle / reach)) / 2;
      sum += samples[j] * weight;
    }
    pcm += little_endian(static_cast<std::uint64_t>(std::clamp(std::lround(sum * 32768), -32768L, 32767L)), 2);
  }
  return pcm;
}

/// Throws std::runtime_error, which says what is wrong with "it".
inline std::string decode(std::string_view file) {
  refuse_other_kinds(file);
  Format format;
  std::string_view data;
  for (file.remove_prefix(12); file.size() >= 8;) {
    const std::string_view name = file.substr(0, 4);
    std::size_t size = little_endian(file.substr(4, 4));
    // A recorder that streamed, or was stopped, leaves a size of zero or one that is too large.
    if (name == "data" && size == 0 && !file.substr(8).starts_with("LIST")) size = file.size();
    if (name == "fmt ") format = read_format(file.substr(8, size));
    if (name == "data") data = file.substr(8, size);
    file.remove_prefix(std::min(8 + size + size % 2, file.size()));
  }
  if (format.channels == 0) throw std::runtime_error("it has no format chunk");
  const std::size_t frames = data.size() / (format.channels * format.width);
  if (frames * session_rate < format.rate) throw std::runtime_error("it holds no audio");
  if (frames > longest_seconds * format.rate) throw std::runtime_error("it is longer than a session, which is an hour");

  std::vector<float> mono(frames);
  for (float& mixed : mono) {
    for (std::size_t channel = 0; channel < format.channels; ++channel, data.remove_prefix(format.width)) {
      mixed += static_cast<float>(format.sample(data.substr(0, format.width)) / static_cast<double>(format.channels));
    }
  }
  return resample(mono, format.rate);
}

/// It may be a pipe, which tells no size.
inline std::string read(const std::filesystem::path& path) try {
  std::ifstream input(path, std::ios::binary);
  if (!input) throw std::runtime_error(std::generic_category().message(errno));
  std::string file;
  for (std::string block(std::size_t{1} << 16U, '\0'); input;) {
    if (input.read(block.data(), std::ssize(block)).bad()) throw std::runtime_error("it cannot be read");
    file.append(block, 0, static_cast<std::size_t>(input.gcount()));
    refuse_other_kinds(file);
    if (file.size() > UINT32_MAX) throw std::runtime_error("it is larger than a WAV file can be, which is 4 GiB");
  }
  return decode(file);
} catch (const std::runtime_error& error) {
  throw std::runtime_error("cannot take " + path.string() + ": " + error.what());
}

inline std::string header(std::size_t data_bytes) {
  return "RIFF" + little_endian(36 + data_bytes, 4) + "WAVEfmt " + little_endian(16, 4) +
         little_endian(Format::integers, 2) + little_endian(1, 2) + little_endian(session_rate, 4) +
         little_endian(std::uint64_t{2} * session_rate, 4) + little_endian(2, 2) + little_endian(16, 2) + "data" +
         little_endian(data_bytes, 4);
}

/// The file is whole after each `append`, so it can be played however the program ends.
class Writer {
 public:
  explicit Writer(std::filesystem::path path) : path_(std::move(path)), file_(path_, std::ios::binary) { append({}); }

  void append(std::string_view audio) {
    file_.seekp(0) << header(bytes_ += audio.size());
    file_.seekp(0, std::ios::end) << audio << std::flush;
    if (!file_) throw std::runtime_error("cannot write " + path_.string());
  }

 private:
  std::filesystem::path path_;
  std::ofstream file_;
  std::size_t bytes_ = 0;
};

}  // namespace wav
