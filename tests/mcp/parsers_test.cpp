#include <random>

#include <paddock/detail/io/line_splitter.hpp>
#include <paddock/detail/mcp/discovery.hpp>
#include <paddock/detail/mcp/lists.hpp>
#include <paddock/detail/mcp/render.hpp>
#include <paddock/detail/mcp/stdio.hpp>

#include "servers.hpp"

namespace mcp_test {
namespace {

namespace mcp = pd::detail::mcp;

class Chance {
 public:
  explicit Chance(unsigned seed) : engine_(seed) {}

  std::size_t below(std::size_t bound) { return engine_() % bound; }
  std::string one_of(const Words& words) { return words[below(words.size())]; }
  std::string text(const Words& pieces, std::size_t most) {
    std::string joined;
    for (std::size_t count = below(most + 1); count > 0; --count) joined += one_of(pieces);
    return joined;
  }

  /// JSON of any shape, made of the protocol's words.
  Json json(int depth) {
    static const Words words{"id",
                             "method",
                             "params",
                             "result",
                             "error",
                             "jsonrpc",
                             "content",
                             "type",
                             "text",
                             "image",
                             "resource",
                             "data",
                             "blob",
                             "messages",
                             "name",
                             "QQ==",
                             "ping",
                             "properties",
                             "default",
                             "progress",
                             "string",
                             "x-mcp-header",
                             "inputSchema",
                             "elicitation/create",
                             "notifications/progress",
                             "progressToken"};
    switch (below(depth > 0 ? 8 : 4)) {
      case 0:
        return below(2) == 0 ? Json() : Json(1e300);
      case 1:
        return below(3);
      case 2:
      case 3:
        return one_of(words);
      case 4:
        return Json::array({json(depth - 1), json(depth - 1)});
      default:
        break;
    }
    Json object = Json::object();
    for (std::size_t count = below(9); count > 0; --count) object[one_of(words)] = json(depth - 1);
    return object;
  }

 private:
  std::mt19937 engine_;
};

}  // namespace

TEST_CASE("messages are found among noise however the bytes are split", "[mcp]") {
  Chance chance(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<Json> sent;
    std::string bytes = chance.one_of({"", "\xEF\xBB\xBF"});
    for (std::size_t count = chance.below(5); count > 0; --count) {
      sent.push_back({{"jsonrpc", "2.0"}, {"id", count}, {"result", chance.json(2)}});
      bytes += chance.text({"ready\n", "[INFO] {a}\r\n", "\n", "{ a: 1 }\n", "\xFF\n"}, 3) +
               chance.one_of({"", " ", "> "}) + sent.back().dump() + chance.one_of({"\n", "\r\n"});
    }
    std::vector<Json> read;
    pd::detail::LineSplitter reader(100'000);
    for (std::size_t at = 0, size = 0; at < bytes.size(); at += size) {
      size = 1 + chance.below(40);
      reader.feed(std::string_view(bytes).substr(at, size), [&](std::string_view line) {
        if (auto message = mcp::parse_line(line)) read.push_back(*message);
      });
    }
    REQUIRE(read == sent);
  }
  CHECK_FALSE(mcp::parse_line(R"(got {"jsonrpc":"2.0","id":1,"method":"ping"})").has_value());
}

TEST_CASE("no JSON makes a reader fail with anything but a protocol error", "[mcp]") {
  Chance chance(2);
  const pd::McpOptions options{
      .on_form = [](const pd::McpForm&, std::stop_token) { return pd::McpFormAnswer{pd::McpAction::accept}; }};
  int refused = 0;
  for (int round = 0; round < 1500; ++round) {
    const Json json = chance.json(3);
    INFO(json);
    const auto attempt = [&](const auto& read) {
      try {
        read();
      } catch (const mcp::RequestError&) {
        ++refused;
      }
    };
    mcp::Mailbox mailbox;
    const mcp::Mailbox::PendingRequest ticket(mailbox, false);
    REQUIRE_NOTHROW(mailbox.deliver(json));
    REQUIRE_NOTHROW(mcp::read_tools(Json::array({json, {{"inputSchema", json}}}), true));
    REQUIRE_NOTHROW(mcp::rpc_error(json));
    attempt(
        [&] { mcp::render(mcp::read_tool_result({{"content", Json::array({json})}, {"structuredContent", json}})); });
    attempt([&] { mcp::read_prompt_result(json); });
    attempt([&] { mcp::elicit({{"requestedSchema", json}}, options, {}); });
  }
  CHECK((refused > 1500 && refused < 4500));
}

TEST_CASE("a flood of progress or questions is bounded and the answer still comes", "[mcp]") {
  mcp::Mailbox mailbox;
  mcp::Mailbox::PendingRequest ticket(mailbox, false);
  std::size_t turned_away = 0;
  for (std::size_t i = 0; i <= pd::limits::mcp_questions; ++i) {
    turned_away += mailbox.deliver({{"id", i}, {"method", "elicitation/create"}}).size();
  }
  CHECK(turned_away == 1);
  for (std::size_t i = 0; i <= pd::limits::mcp_queued_progress; ++i) {
    mailbox.deliver({{"method", "notifications/progress"}, {"params", {{"progressToken", ticket.id()}}}});
  }
  mailbox.deliver(Json::array({pd::detail::json_rpc::result_reply(std::to_string(ticket.id()), Json::object())}));
  std::size_t letters = 0;
  while (!std::holds_alternative<mcp::Mailbox::Response>(ticket.take({}, {}).value())) ++letters;
  CHECK(letters == pd::limits::mcp_queued_progress);
}

TEST_CASE("any text crosses a header whole", "[mcp]") {
  CHECK(mcp::header_value("us-west1") == "us-west1");
  CHECK(mcp::header_value("Hello, 世界") == "=?base64?SGVsbG8sIOS4lueVjA==?=");
  Chance chance(3);
  for (int round = 0; round < 2000; ++round) {
    const std::string text = chance.text({"a", " ", "\t", "\r\n", "é", "=?base64?", "?=", {'\0'}}, 4);
    const std::string value = mcp::header_value(text);
    const bool encoded = value.starts_with("=?base64?") && value.ends_with("?=");
    REQUIRE((encoded ? pd::detail::from_base64(value.substr(9, value.size() - 11)).value() : value) == text);
    REQUIRE(std::ranges::all_of(value, [](char c) { return c >= ' ' && c <= '~'; }));
    REQUIRE(pd::detail::ascii::trim(value) == value);
  }
}

TEST_CASE("only marks on plain values that properties lead to are valid", "[mcp]") {
  const mcp::MirroredArguments marks(Json::parse(R"({"properties":{
    "x-mcp-header":{"type":"boolean","x-mcp-header":"B"}, "none":{"type":"string","x-mcp-header":"C"},
    "in":{"default":{"x-mcp-header":1},"properties":{"n":{"type":"integer","x-mcp-header":"A"}}}}})"));
  CHECK(marks.valid());
  CHECK(marks.headers_for(Json::parse(R"({"x-mcp-header":true,"none":null,"in":{"n":42.0}})")) ==
        pd::detail::HttpHeaders{{"Mcp-Param-A", "42"}, {"Mcp-Param-B", "true"}});
  const std::string bad =
      GENERATE(R"({"type":"string","x-mcp-header":""})", R"({"type":"string","x-mcp-header":"a b"})",
               R"({"type":"string","x-mcp-header":"TAKEN"})", R"({"type":"number","x-mcp-header":"a"})",
               R"({"items":{"type":"string","x-mcp-header":"a"}})",
               R"({"anyOf":[{"properties":{"c":{"type":"string","x-mcp-header":"a"}}}]})");
  CHECK_FALSE(mcp::MirroredArguments(
                  Json::parse(R"({"properties":{"a":{"type":"string","x-mcp-header":"taken"},"b":)" + bad + "}}"))
                  .valid());
}

TEST_CASE("the bearer challenge is read from among others", "[mcp]") {
  Chance chance(4);
  for (int round = 0; round < 1000; ++round) {
    std::map<std::string, std::string> wanted;
    const Words others{"", "Basic realm=\"Bearer scope=x\", ", "Negotiate YQ==, ", "DPoP scope=no, "};
    std::string header = chance.one_of(others) + chance.one_of({"Bearer ", "bearer  "});
    for (const char* name : {"scope", "error", "resource_metadata"}) {
      if (chance.below(3) == 0) continue;
      const std::string value = wanted[name] = chance.text({"a", " ", ",", "=", "\"", "\\", "/:"}, 6);
      const bool bare = !value.empty() && value.find_first_of(" ,\"") == std::string::npos;
      header += name + chance.one_of({"=", " = "}) + (bare ? value : Json(value).dump()) + chance.one_of({",", " , "});
    }
    header += chance.one_of({"", ", Basic scope=no"});
    INFO(header);
    REQUIRE(mcp::bearer_challenge(header) == wanted);
    REQUIRE_NOTHROW(mcp::bearer_challenge(chance.text({"Bearer", " ", "=", "\"", "\\", ",", "\xFF"}, 8)));
  }
}

TEST_CASE("no reference leads off the origin", "[mcp]") {
  const auto base = pd::detail::Url::parse("https://a.test/x/sse?k=1");
  CHECK(mcp::target_within(base, "post?s=1") == "/x/post?s=1");
  CHECK(mcp::target_within(base, "?s=1") == "/x/sse?s=1");
  CHECK(mcp::target_within(base, "HTTPS://A.test:443/p") == "/p");
  for (const char* away :
       {"//b.test/", "http://a.test/", "https://a.test:1/", "https://a.test@b.test/", "/a b", "data:x"}) {
    CHECK_FALSE(mcp::target_within(base, away).has_value());
  }
  Chance chance(5);
  for (int round = 0; round < 2000; ++round) {
    const auto target =
        mcp::target_within(base, chance.text({"/", "https:", "a.test", "b", "@", "?", "#", "\\", "\r\n"}, 6));
    REQUIRE((!target || (target->starts_with('/') && mcp::is_visible(*target))));
  }
}

TEST_CASE("a server elsewhere cannot point OAuth at this machine or at plain HTTP", "[mcp]") {
  const mcp::OAuthHttp remote(pd::detail::Url::parse("https://a.test/mcp"), {}, 1s);
  const mcp::OAuthHttp local(pd::detail::Url::parse("http://localhost/mcp"), {}, 1s);
  CHECK(remote.checked("https://b.test/token").host == "b.test");
  CHECK(local.checked("http://[::1]:9/token").port == 9);
  CHECK_THROWS_AS(local.checked("http://127.0.0.1.b.test/"), mcp::RequestError);
  for (const char* url :
       {"http://b.test/", "http://127.0.0.1/", "https://localhost/", "https://u:p@b.test/", "file:///x"}) {
    CHECK_THROWS_AS(remote.checked(url), mcp::RequestError);
  }
}

TEST_CASE("a tool that a model API would refuse is left out", "[mcp]") {
  const Json tools{{{"name", "list"}, {"inputSchema", {{"type", "array"}}}},
                   {{"name", "long"}, {"description", std::string(pd::limits::mcp_tool_bytes, 'x')}},
                   {{"name", "fine"}}};
  CHECK(names_of(mcp::read_tools(tools, false).usable) == Words{"fine"});
}

}  // namespace mcp_test
