// Parsers of text that a model, a server or a command sends.

#include <algorithm>
#include <optional>

#include <paddock/capabilities/patch.hpp>
#include <paddock/detail/backends/egress/proxy_messages.hpp>
#include <paddock/detail/capabilities/patch/file_patcher.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/io/http/sse.hpp>

#include "fuzz/targets.hpp"

namespace fuzz {
namespace text {

namespace pd = paddock;
using namespace std::string_literals;

/// A patch, then a NUL and the file that it is applied to.
bool check_patch(std::string_view bytes) try {
  const auto parts = split(bytes, {"\0", 1});
  const std::string_view file = parts.back();
  for (const auto& operation : pd::Patch::parse(parts.front()).operations) {
    promise(!operation.path.empty(), "an operation has a path");
    if (operation.hunks.empty()) continue;
    const std::string result = pd::detail::apply_hunks(file, operation.hunks).content;
    bool changes = false;
    for (const auto& hunk : operation.hunks) {
      for (const auto& line : hunk.lines) {
        changes |= line.kind != pd::Patch::Line::Kind::context;
        promise(line.kind != pd::Patch::Line::Kind::added ||
                    result.find(pd::detail::lines::trim(line.text)) != std::string::npos,
                "an added line is in the result");
      }
    }
    promise(changes || result == file, "context alone changes nothing");
  }
  return true;
} catch (const pd::PatchError&) {
  return false;
}

std::vector<std::string> patch_seeds() {
  return {
      "*** Begin Patch\n*** Update File: a.py\n*** Move to: b.py\n@@ def f():\n one\n-two\n+2\n@@\n three\n+four\n"
      "*** End of File\n*** End Patch\n\0def f():\none\ntwo\nthree\n"s,
      "*** Begin Patch\r\n*** Update File: a\r\n@@\r\n-x\r\n+y\r\n*** End Patch\0\xEF\xBB\xBFx\r\nz"s,
      "*** Begin Patch\n*** Add File: new.txt\n+text\n*** Delete File: old.txt\n*** End Patch"};
}

bool check_sse(std::string_view bytes) {
  const auto read = [&](bool whole) -> std::optional<std::vector<std::string>> {
    std::vector<std::string> seen;
    pd::detail::SseParser parser(256);
    const auto feed = [&](std::string_view piece) {
      parser.feed(piece, [&](const pd::detail::SseEvent& event) {
        seen.insert(seen.end(), {std::string(event.name), std::string(event.data), parser.last_event_id()});
      });
    };
    try {
      whole ? feed(bytes) : in_pieces(bytes, feed);
    } catch (const pd::HttpError&) {
      return std::nullopt;
    }
    return seen;
  };
  const auto events = read(true);
  promise(events == read(false), "events do not depend on how the bytes are split");
  return events && !events->empty();
}

std::vector<std::string> sse_seeds() {
  return {"\xEF\xBB\xBF: hello\nevent: delta\nid: 7\nretry: 1000\ndata: {\"a\":\ndata:1}\n\n",
          "data\r\rdata: x\r\n\r\n"};
}

bool check_proxy_request(std::string_view bytes) try {
  pd::detail::ClosingResponse whole;
  pd::detail::ClosingResponse pieces;
  std::string passed;
  in_pieces(bytes, [&](std::string_view piece) { passed += pieces.pass(piece); });
  const std::string at_once = bytes.empty() ? "" : whole.pass(bytes);
  promise(passed + pieces.pass("") == at_once + whole.pass(""), "a response does not depend on how it is split");

  const auto size = pd::detail::http_head_size(bytes);
  if (!size) return false;
  const auto [target, forwarded, upgrades] = pd::detail::parse_proxy_request(bytes.substr(0, *size));
  promise(pd::HostPort::parse(target.text()) == target, "the target has one spelling");
  promise(pd::HostRule::parse(target.text()).matches(target), "approving the target allows it");
  if (forwarded.empty()) return true;
  promise(pd::detail::http_head_size(forwarded) == forwarded.size(), "exactly one head is forwarded");
  const auto lines = split(forwarded, "\r\n");
  const auto is_clean = [](std::string_view line) { return line.find_first_of("\r\n\0"s) == std::string_view::npos; };
  promise(std::ranges::all_of(lines, is_clean), "no line hides another");
  return true;
} catch (const pd::detail::ProxyRequestError&) {
  return false;
}

std::vector<std::string> proxy_request_seeds() {
  return {"CONNECT Example.test:443 HTTP/1.1\r\nHost: example.test\r\n\r\n",
          "CONNECT [2001:db8::1]:22 HTTP/1.0\r\n\r\n",
          "POST http://192.0.2.1:8080/a?b=c HTTP/1.1\r\nHost: other\r\nConnection: keep-alive, X-Hop\r\nX-Hop: 1\r\n"
          "Proxy-Connection: keep-alive\r\nContent-Length: 2\r\n\r\nhi"};
}

}  // namespace text

Targets text_targets() {
  return {{"patch", {text::check_patch, text::patch_seeds}},
          {"sse", {text::check_sse, text::sse_seeds}},
          {"proxy-request", {text::check_proxy_request, text::proxy_request_seeds}}};
}

}  // namespace fuzz
