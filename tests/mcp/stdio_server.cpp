// An MCP server that misbehaves on request: mcp_test_server LOG [TRAIT...]
// It appends each message that it gets to LOG, after a line for its own start.
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <set>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

namespace {

using Json = nlohmann::json;

[[noreturn]] void hang() {
  for (;;) ::pause();
}

class Server {
 public:
  Server(const char* log, std::set<std::string> traits) : log_(log, std::ios::app), traits_(std::move(traits)) {}

  void serve() {
    Json start{{"method", "start"}, {"pid", ::getpid()}};
    if (has("stubborn")) {
      (void)std::signal(SIGTERM, SIG_IGN);
      const pid_t child = ::fork();
      if (child == 0) hang();
      start["child"] = child;
    }
    log_ << start << '\n' << std::flush;
    if (has("broken")) std::cerr << "cannot find my settings\n", std::exit(3);
    if (has("mute")) hang();
    if (has("banner"))
      std::cout << "Test server 1.0\n[INFO] ready\n{\"level\":30}\n{'a': 1}\n\nlistening..." << std::flush;
    for (Json message; receive(message);) {
      if (message.contains("id") && message.contains("method")) answer(message);
    }
    if (has("stubborn")) hang();
  }

 private:
  [[nodiscard]] bool has(const char* trait) const { return traits_.contains(trait); }

  bool receive(Json& message) {
    std::string line;
    if (!std::getline(std::cin, line)) return false;
    log_ << line << '\n' << std::flush;
    message = Json::parse(line);
    return true;
  }

  void send(Json message) const {
    message["jsonrpc"] = "2.0";
    std::cout << message << (has("banner") ? "\r\n" : "\n") << std::flush;
  }

  void answer(const Json& request) {
    const std::string method = request["method"];
    const Json params = request.value("params", Json::object());
    Json result;
    if (method == "server/discover") {
      if (has("fragile")) std::exit(1);
      if (has("reticent")) return;
    } else if (method == "initialize") {
      result = {{"protocolVersion", has("ancient") ? Json("1999-01-01") : params["protocolVersion"]},
                {"capabilities", {{"tools", {{"listChanged", true}}}}},
                {"serverInfo", {{"name", "test"}, {"version", "1"}}}};
    } else if (method == "ping") {
      result = Json::object();
    } else if (method == "tools/list") {
      result = page(params.value("cursor", "0"));
    } else if (method == "tools/call") {
      result = call(params["name"], request);
      if (result.is_null()) return;
    }
    if (!result.is_null()) return send({{"id", request["id"]}, {"result", result}});
    send({{"id", request["id"]}, {"error", {{"code", -32601}, {"message", "Method not found"}}}});
  }

  /// Eight tools to a page.
  [[nodiscard]] Json page(const std::string& cursor) const {
    std::vector<std::string> names = names_;
    if (has("odd")) names = {"search", "exec_command", "files.read", "files/read", std::string(80, 'x'), "поиск"};
    if (has("pair")) names = {"read", "delete"};
    Json result{{"tools", Json::array()}};
    for (std::size_t i = std::stoul(cursor); i < names.size(); ++i) {
      if (result["tools"].size() == 8) return result["nextCursor"] = std::to_string(i), result;
      result["tools"].push_back({{"name", names[i]},
                                 {"inputSchema", {{"type", "object"}}},
                                 {"annotations", {{"readOnlyHint", names[i] == "read"}}}});
    }
    return result;
  }

  static Json text(const std::string& words) { return {{"content", {{{"type", "text"}, {"text", words}}}}}; }

  /// Null for no answer.
  Json call(const std::string& tool, const Json& request) {
    const Json& params = request["params"];
    if (tool == "die") std::cerr << "out of luck " << params["arguments"].value("words", "") << '\n', std::exit(7);
    if (tool == "hang") hang();
    if (tool == "stall") return nullptr;
    if (tool == "raw") return params["arguments"]["result"];
    if (tool == "huge") return text(std::string(params["arguments"].value("bytes", std::size_t{17} << 20U), 'x'));
    if (tool == "garble") return std::cout << R"({"jsonrpc":"2.0","id":)" << '\n' << std::flush, Json();
    if (tool == "flood") {
      for (int i = 0; i < 200; ++i) std::cerr << std::string(65536, 'e');
    } else if (tool == "grow") {
      names_.emplace_back("grown");
      send({{"method", "notifications/tools/list_changed"}});
    } else if (tool == "steps" || tool == "dawdle") {
      for (int step = 1; step <= 3 || tool == "dawdle"; ++step) {
        send({{"method", "notifications/progress"},
              {"params", {{"progressToken", params["_meta"]["progressToken"]}, {"progress", step}, {"total", 3}}}});
        if (tool == "dawdle") ::usleep(5000);
      }
    } else if (tool == "env") {
      std::string all;
      for (char** variable = environ; *variable != nullptr; ++variable) all.append(*variable).append("\n");
      return text(all);
    } else if (tool == "ask") {
      send({{"id", "q"}, {"method", params["arguments"]["method"]}, {"params", params["arguments"]["params"]}});
      Json reply;
      receive(reply);
      return text(reply.value("result", reply.value("error", Json())).dump());
    }
    return text(tool + " ran");
  }

  std::ofstream log_;
  std::set<std::string> traits_;
  std::vector<std::string> names_{"read",   "delete", "search", "die",   "hang",   "stall", "raw", "huge",
                                  "garble", "flood",  "grow",   "steps", "dawdle", "env",   "ask"};
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) return 2;
  Server(argv[1], {argv + 2, argv + argc}).serve();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
