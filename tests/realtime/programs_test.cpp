// The voice example and OpenAI's own client, each against the stand-in.

#include <cmath>

#include <paddock/paddock.hpp>

#include "../../examples/voice/wav.hpp"
#include "realtime/stand_in.hpp"

namespace realtime_test {

struct Programs : StandIn {
  pd::ExecResult run(std::vector<std::string> argv, const std::string& input = {}) const {
    const std::string authority = server.http().ca_file;
    return folder.exec({.argv = std::move(argv),
                        .env = {{"OPENAI_BASE_URL", "https" + server.url("/v1").substr(3)},
                                {"OPENAI_API_KEY", "stand-in-key"},
                                {"OPENAI_AGENTS_DISABLE_TRACING", "1"},
                                {"SSL_CERT_FILE", authority},
                                {"NODE_EXTRA_CA_CERTS", authority},
                                {"PATH", std::getenv("PATH")},
                                {"PADDOCK_NODE_MODULES", std::getenv("PADDOCK_NODE_MODULES")}},
                        .input = input});
  }
  pd::ExecResult voice(const std::string& from, const std::string& to, const std::string& input = {}) const {
    return run({PADDOCK_BINARY_DIR "/bin/voice", from, to}, input);
  }

  pd::Session folder = pd::open_sandbox(pd::UnixLocal());
};

TEST_CASE_METHOD(Programs, "OpenAI's own client completes a conversation with the stand-in", "[realtime]") {
  (void)support::node_package("@openai/agents-realtime");
  const auto result =
      run({"node", NodeServer::script("sdk_client.cjs"), server.url("/v1/realtime?model=gpt-realtime")});
  INFO(result.err.text());
  REQUIRE(result.ok());
  Json seen = Json::parse(result.out.text());
  CHECK(seen["errors"] == Json::array());
  CHECK(seen["said"] == Json{"desk: echo", "desk: got 3", R"(billing: got {"assistant":"billing"})"});
  CHECK(seen["audio_bytes"] == speech(700ms).size());
  CHECK(events("server", "error").empty());
}

TEST_CASE_METHOD(Programs, "the voice example answers files and pipes", "[realtime]") {
  const std::string question = speech(200ms) + pause() + speech(100ms);
  folder.write("my quéstion.wav", wav::header(question.size()) + question);
  CHECK_THAT(voice("my quéstion.wav", "answer.wav").err.text(), contains("you: 500 ms") && contains("agent: echo"));
  CHECK((folder.read("answer.wav") == folder.read("my quéstion.wav")));

  // The pipe closes in the middle of a word.
  const auto piped = voice("-", "-", speech(100ms));
  CHECK((piped.ok() && piped.out.text() == speech(100ms)));

  CHECK_THAT(voice("-", "-", wav::header(0)).err.text(), contains("Give the file's name"));
  CHECK_THAT(voice("answer.wav", "./answer.wav").err.text(), contains("would overwrite"));
  CHECK_THAT(voice("absent.wav", "answer.wav").err.text(), contains("absent.wav") && contains("No such file"));
  CHECK(folder.read("answer.wav").size() == 44 + question.size());
  check_protocol();
}

using wav::little_endian;

inline std::string chunk(const std::string& name, const std::string& body) {
  return name + little_endian(body.size(), 4) + body + std::string(body.size() % 2, '\0');
}

inline std::string format_fields(std::size_t encoding, std::size_t channels, std::size_t rate, std::size_t bits) {
  return little_endian(encoding, 2) + little_endian(channels, 2) + little_endian(rate, 4) +
         little_endian(rate * channels * bits / 8, 4) + little_endian(channels * bits / 8, 2) + little_endian(bits, 2);
}

inline std::string riff(const std::string& chunks) { return chunk("RIFF", "WAVE" + chunks); }

inline double tone(double hertz, std::size_t index, std::size_t rate) {
  return std::sin(2 * std::numbers::pi * hertz * static_cast<double>(index) / static_cast<double>(rate)) / 2;
}

/// A tenth of a second.
inline std::string tone_samples(double hertz, bool floats, std::size_t channels, std::size_t rate, std::size_t bits) {
  std::string data;
  for (std::size_t i = 0; i < rate / 10 * channels; ++i) {
    const double value = tone(hertz, i / channels, rate);
    auto stored = static_cast<std::uint64_t>(std::llround(std::ldexp(value, static_cast<int>(bits) - 1)));
    if (floats)
      stored =
          bits == 64 ? std::bit_cast<std::uint64_t>(value) : std::bit_cast<std::uint32_t>(static_cast<float>(value));
    data += little_endian(bits == 8 ? stored + 128 : stored, bits / 8);
  }
  return data;
}

inline double worst_error(const std::string& pcm, double hertz) {
  REQUIRE(pcm.size() == speech(100ms).size());
  double worst = 0;
  for (std::size_t i = 100; i < pcm.size() / 2 - 100; ++i) {
    const double sample = static_cast<std::int16_t>(little_endian(pcm.substr(2 * i, 2))) / 32768.0;
    worst = std::max(worst, std::abs(sample - tone(hertz, i, 24'000)));
  }
  return worst;
}

TEST_CASE("a WAV file gives the same sound however it was saved", "[realtime]") {
  struct Saved {
    std::size_t encoding, channels, rate, bits;
  };
  for (const auto& [encoding, channels, rate, bits] : {Saved{1, 1, 24'000, 16},
                                                       {1, 2, 44'100, 16},
                                                       {1, 1, 8'000, 8},
                                                       {1, 2, 48'000, 24},
                                                       {1, 6, 96'000, 32},
                                                       {3, 2, 48'000, 32},
                                                       {3, 1, 16'000, 64}}) {
    const std::string data = tone_samples(440, encoding == 3, channels, rate, bits);
    const std::string plain = chunk("fmt ", format_fields(encoding, channels, rate, bits));
    const std::string extensible =
        chunk("fmt ", format_fields(0xFFFE, channels, rate, bits) + little_endian(22, 8) + little_endian(encoding, 16));
    const std::string pcm = wav::decode(riff(plain + chunk("data", data)));
    CHECK(worst_error(pcm, 440) < 0.01);
    CHECK((wav::decode(riff(
               chunk("JUNK", "odd").append(extensible).append(chunk("data", data)).append(chunk("LIST", "tags")))) ==
           pcm));
    for (const std::size_t unknown : {0U, 0xFFFFFFFFU}) {
      CHECK((wav::decode(riff(plain).append("data").append(little_endian(unknown, 4)).append(data)) == pcm));
    }
  }
  const auto decoded = [](const std::string& fields, const std::string& data) {
    return wav::decode(riff(chunk("fmt ", fields) + chunk("data", data)));
  };
  // What is too high for 24 kHz goes, and does not come back as a lower tone.
  CHECK(worst_error(decoded(format_fields(1, 1, 48'000, 16), tone_samples(18'000, false, 1, 48'000, 16)), 0) < 0.01);
  // The ends of the G.711 tables.
  CHECK(decoded(format_fields(7, 1, 24'000, 8), "\x80\xFF") == little_endian(32124, 2) + little_endian(0, 2));
  CHECK(decoded(format_fields(6, 1, 24'000, 8), "\xAA\x55") == little_endian(32256, 2) + little_endian(65536 - 8, 2));
}

TEST_CASE_METHOD(Programs, "WAV files that SoX saves or pipes give the same sound", "[realtime]") {
  if (!run({"sh", "-c", "command -v sox"}).ok()) support::missing("sox on PATH");
  const auto sox = [](const std::string& rate, const std::string& format, const std::string& to) {
    return "sox -V1 -D -r " + rate + " -n " + format + " -t wav " + to + " synth 0.1 sine 440 vol 0.5";
  };
  for (const auto& [rate, format] : {std::pair<std::string, std::string>{"8000", "-b 8"},
                                     {"22050", "-b 16"},
                                     {"44100", "-b 24 -c 2"},
                                     {"96000", "-b 32 -e signed -c 6"},
                                     {"48000", "-b 32 -e float -c 2"},
                                     {"16000", "-b 64 -e float"},
                                     {"8000", "-e mu-law"},
                                     {"8000", "-e a-law"}}) {
    INFO(rate << " " << format);
    const auto made =
        run({"sh", "-c", sox(rate, format, "saved.wav") + " && " + sox(rate, format, "-") + " | cat >piped.wav"});
    REQUIRE(made.ok());
    const std::string pcm = wav::decode(folder.read("saved.wav"));
    CHECK(worst_error(pcm, 440) < 0.02);
    CHECK((wav::decode(folder.read("piped.wav")) == pcm));
  }
  const auto piped = run(
      {"sh", "-c", sox("44100", "-b 16", "-") + R"( | "$0" /dev/stdin answer.wav)", PADDOCK_BINARY_DIR "/bin/voice"});
  INFO(piped.err.text());
  REQUIRE(piped.ok());
  CHECK(worst_error(wav::decode(folder.read("answer.wav")), 440) < 0.02);
}

TEST_CASE("a sound file that cannot be taken says why", "[realtime]") {
  const auto with = [](const std::string& fields) { return riff(chunk("fmt ", fields) + chunk("data", "abcdefgh")); };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "empty"},
      {"ID3 and more", "MP3"},
      {"....ftypM4A ", "M4A"},
      {speech(1ms), "not a WAV file"},
      {with(format_fields(17, 1, 8000, 4)), "compressed"},
      {with(format_fields(1, 0, 8000, 16)), "no channels"},
      {with(format_fields(1, 1, 8000, 0)), "0 bits"},
      {with(format_fields(1, 1, wav::highest_rate + 1, 16)), "384001 Hz"},
      {with("short"), "cut short"},
      {riff(chunk("data", "ab")), "no format chunk"},
      {wav::header(0), "no audio"},
      {riff(chunk("fmt ", format_fields(1, 1, 4000, 8)) +
            chunk("data", std::string(wav::longest_seconds * 4000 + 1, 'x'))),
       "an hour"}};
  for (const auto& refused : cases) CHECK_ERROR(wav::decode(refused.first), std::runtime_error, refused.second);
}

}  // namespace realtime_test
