#pragma once

// Traffic that was recorded from live model APIs, and a server that plays it back.

#include <cstddef>
#include <fstream>
#include <random>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "support/model_server.hpp"
#include "support/support.hpp"

namespace recorded {

/// The turns of one case follow each other, and so show what the server accepted back.
struct Exchange {
  std::string name;
  int turn = 0;
  std::string path;
  pd::Json request;
  int status = 0;
  std::string content_type;
  std::string reply;

  [[nodiscard]] bool is_stream() const { return content_type.starts_with("text/event-stream"); }
};

/// Reads a file such as `anthropic-messages`. Skips the test if the recordings are absent.
inline std::vector<Exchange> exchanges(const std::string& file) {
  std::vector<Exchange> all;
  std::ifstream lines(support::shared_file("data/recorded/" + file + ".jsonl"));
  for (std::string line; std::getline(lines, line);) {
    const pd::Json entry = pd::Json::parse(line);
    const pd::Json& reply = entry.at("reply");
    all.push_back({entry.at("case"), entry.at("turn"), entry.at("path"), entry.at("request"), entry.at("status"),
                   entry.at("content_type"), reply.is_string() ? reply.get<std::string>() : reply.dump()});
  }
  return all;
}

/// The sizes to give `play` as `longest_piece`: every byte alone, small pieces, and large ones.
inline const std::vector<std::size_t> piece_sizes{1, 23, 4096};

/// Sends the recorded reply in HTTP chunks of random sizes. The client's reader gets each chunk by itself.
inline support::ServerStep play(const Exchange& exchange, std::size_t longest_piece) {
  return support::ServerStep([exchange, longest_piece](support::Peer& peer, const support::ReceivedRequest&) {
    const std::string type = "Content-Type: " + exchange.content_type + "\r\n";
    if (exchange.status != 200) {
      peer.respond(exchange.status, exchange.reply, type);
      return true;
    }
    std::minstd_rand random(static_cast<std::minstd_rand::result_type>(exchange.reply.size()));
    std::ostringstream chunks;
    for (std::string_view rest = exchange.reply; !rest.empty();) {
      const std::string_view piece = rest.substr(0, 1 + random() % longest_piece);
      chunks << std::hex << piece.size() << "\r\n" << piece << "\r\n";
      rest.remove_prefix(piece.size());
    }
    peer.begin_chunks(type);
    return peer.send(chunks.str()) && peer.send_chunk({});
  });
}

}  // namespace recorded
