// A voice agent that answers a WAV file, or talks through pipes:
//
//   voice question.wav answer.wav
//   arecord -q -t raw -f S16_LE -r 24000 | voice - - | aplay -q -t raw -f S16_LE -r 24000

#include <poll.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <iostream>
#include <numeric>
#include <optional>
#include <thread>

#include <CLI/CLI.hpp>

#include <paddock/realtime/runner.hpp>

#include "wav.hpp"

namespace pd = paddock;
using namespace std::chrono_literals;

namespace {

struct Sum {
  std::vector<double> numbers;
};

/// Returns false if the input turns out to be a WAV file.
bool listen(const pd::RealtimeSession& session, const std::stop_token& stop) {
  std::array<char, 4800> buffer{};
  for (bool first = true; !stop.stop_requested();) {
    pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
    if (::poll(&input, 1, 100) <= 0) continue;
    const ssize_t count = ::read(STDIN_FILENO, buffer.data(), buffer.size());
    if (count <= 0) break;
    const std::string_view audio(buffer.data(), static_cast<std::size_t>(count));
    if (std::exchange(first, false) && audio.starts_with("RIFF")) return false;
    session.send_audio(audio);
  }
  return true;
}

/// Stays just ahead of the ear, since what is in a pipe cannot be taken back when the user interrupts.
void play(std::string_view audio, std::chrono::steady_clock::time_point& ends) {
  std::this_thread::sleep_until(ends - 200ms);
  if (!(std::cout << audio << std::flush)) throw std::runtime_error("cannot write to standard output");
  ends = std::max(ends, std::chrono::steady_clock::now()) + pd::audio_duration(pd::AudioFormat::pcm16, audio.size());
}

void talk(const std::string& from, const std::string& to, const pd::ModelOptions& server,
          pd::RealtimeAgentOptions about) {
  const bool live = from == "-";
  if (to == "-" && ::isatty(STDOUT_FILENO) == 1)
    throw std::runtime_error("standard output is a terminal, not a player");
  if (std::error_code absent; std::filesystem::equivalent(from, to, absent)) {
    throw std::runtime_error("the answer would overwrite the question");
  }
  const std::string question = live ? "" : wav::read(from);

  const auto add = pd::tool<"add">("Adds numbers exactly.",
                                   [](const Sum& sum) { return std::reduce(sum.numbers.begin(), sum.numbers.end()); });
  // A recording is one turn, whatever pauses it has.
  const pd::TurnDetection turns{.by = live ? pd::TurnDetection::By::meaning : pd::TurnDetection::By::caller};
  const auto session = pd::RealtimeRunner::from_env(server).connect(pd::realtime_agent<"voice">(std::move(about), add),
                                                                    {.turns = turns});
  std::optional<wav::Writer> file;
  if (to != "-") file.emplace(to);

  bool raw = true;
  std::jthread microphone([&](const std::stop_token& stop) {
    live ? raw = listen(session, stop) : session.send_audio(question);
    session.finish();
  });
  std::chrono::steady_clock::time_point ends;
  for (const pd::RealtimeEvent& event : session) {
    if (const auto* audio = std::get_if<pd::AudioDelta>(&event))
      file ? file->append(audio->bytes) : play(audio->bytes, ends);
    if (const auto* said = std::get_if<pd::TranscriptDone>(&event)) {
      std::cerr << (said->role == pd::Role::user ? "you: " : "agent: ") << pd::printable(said->text) << '\n';
    }
    if (const auto* warning = std::get_if<pd::Warning>(&event)) std::cerr << pd::printable(warning->message) << '\n';
  }
  microphone.join();
  if (!raw) throw std::runtime_error("standard input is a WAV file, not raw audio. Give the file's name instead");
  if (session.usage().output_tokens == 0) throw std::runtime_error("the agent gave no answer");
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("A voice agent. Raw audio is mono, 24 kHz, signed 16-bit little-endian.");
  std::string from;
  std::string to;
  std::string instructions = "Answer in a sentence or two.";
  pd::RealtimeAgentOptions about;
  pd::ModelOptions server;
  app.add_option("input", from, "A WAV file, or - for raw audio on standard input")->required();
  app.add_option("output", to, "A WAV file, or - for raw audio on standard output")->required();
  app.add_option("--instructions", instructions);
  app.add_option("--voice", about.voice);
  app.add_option("--model", server.model);
  CLI11_PARSE(app, argc, argv);
  about.instructions = instructions;
  talk(from, to, server, std::move(about));
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
