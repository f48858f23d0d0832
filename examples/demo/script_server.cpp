// Plain sockets, since cpp-httplib's server would take longer to compile than all the rest of the demo.

#include "script_server.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <string_view>
#include <system_error>

namespace demo {
namespace {

constexpr std::array<std::string_view, 4> script{
    R"({"type": "function_call", "call_id": "call_1", "name": "exec_command",
        "arguments": "{\"cmd\": \"cat ordinal.sh\"}"})",

    R"({"type": "custom_tool_call", "call_id": "call_2", "name": "apply_patch", "input": ")"
    R"(*** Begin Patch\n)"
    R"(*** Update File: ordinal.sh\n)"
    R"(@@\n)"
    R"( case \"$1\" in\n)"
    R"(+  *11 | *12 | *13) suffix=th ;;\n)"
    R"(   *1) suffix=st ;;\n)"
    R"(*** End Patch\n"})",

    R"({"type": "function_call", "call_id": "call_3", "name": "exec_command",
        "arguments": "{\"cmd\": \"sh tests/run.sh\"}"})",

    R"({"type": "message", "role": "assistant", "content": [{"type": "output_text",
        "text": "Numbers that end in 11, 12 or 13 take th, so ordinal.sh now looks for those first."}]})"};

void skip_request(int peer) {
  constexpr std::string_view length_header = "Content-Length: ";
  std::string request;
  std::array<char, 4096> buffer{};
  for (ssize_t got = 0; (got = ::recv(peer, buffer.data(), buffer.size(), 0)) > 0;) {
    request.append(buffer.data(), static_cast<std::size_t>(got));
    const auto head_end = request.find("\r\n\r\n");
    if (head_end == std::string::npos) continue;
    const auto header = request.find(length_header);
    const auto length = header < head_end ? std::strtoul(&request[header + length_header.size()], nullptr, 10) : 0;
    if (request.size() >= head_end + 4 + length) return;
  }
}

void serve(int listener) {
  for (const std::string_view item : script) {
    const int peer = ::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    if (peer < 0) return;
    skip_request(peer);
    const std::string body = R"({"id": "resp_script", "status": "completed", "output": [)" + std::string(item) + "]}";
    const std::string response =
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: " +
        std::to_string(body.size()) + "\r\n\r\n" + body;
    ::send(peer, response.data(), response.size(), MSG_NOSIGNAL);
    ::close(peer);
  }
  ::shutdown(listener, SHUT_RDWR);
}

}  // namespace

ScriptServer::ScriptServer() : listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(listener_, generic, size) != 0 || ::listen(listener_, 1) != 0 ||
      ::getsockname(listener_, generic, &size) != 0) {
    const int error = errno;
    ::close(listener_);
    throw std::system_error(error, std::generic_category(), "cannot listen on 127.0.0.1");
  }
  url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port)) + "/v1";
  thread_ = std::jthread(serve, listener_);
}

ScriptServer::~ScriptServer() {
  ::shutdown(listener_, SHUT_RDWR);  // ends a waiting accept
  thread_.join();
  ::close(listener_);
}

}  // namespace demo
