#include <fcntl.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <stop_token>
#include <string>
#include <string_view>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/sockets.hpp>
#include <paddock/detail/platform/streams.hpp>

#include "support/support.hpp"

namespace system_calls_test {

namespace os = pd::detail::os;
using pd::detail::Fd;
using pd::detail::Open;

TEST_CASE("Each way to open a file has its flag, and closes on exec") {
  const auto is = [](Open given, int flags) { return pd::detail::system_flags(given) == (flags | O_CLOEXEC); };
  CHECK(is(Open::read, O_RDONLY));
  CHECK(is(Open::write, O_WRONLY));
  CHECK(is(Open::read_write, O_RDWR));
  CHECK(is(Open::path, O_PATH));
  CHECK(is(Open::directory, O_DIRECTORY));
  CHECK(is(Open::no_follow, O_NOFOLLOW));
  CHECK(is(Open::no_block, O_NONBLOCK));
  CHECK(is(Open::no_terminal, O_NOCTTY));
  CHECK(is(Open::create, O_CREAT));
  CHECK(is(Open::exclusive, O_EXCL));
  CHECK(is(Open::truncate, O_TRUNC));
  CHECK(is(Open::append, O_APPEND));
  CHECK(is(Open::unnamed | Open::write, O_TMPFILE | O_WRONLY));
}

TEST_CASE("Only the calls for links stay on a symlink") {
  const support::TempDir temporary;
  const Fd folder = os::open(temporary.path(), Open::directory);
  REQUIRE(os::make_empty_file({folder, "file"}, 0600));
  REQUIRE(os::make_symlink("file", {folder, "link"}));
  CHECK(os::status({folder, "link"}).value().id() == os::status(temporary / "file").value().id());
  CHECK(os::link_status({folder, "link"}).value().type == os::FileType::symlink);
  CHECK(os::status(os::open({folder, "link"}, Open::path | Open::no_follow)).value().type == os::FileType::symlink);

  REQUIRE(os::set_mtime({folder, "link"}, 5'000'000'000));
  REQUIRE(os::set_link_mtime({folder, "link"}, 7'000'000'000));
  CHECK(os::status({folder, "file"}).value().modified.tv_sec == 5);
  CHECK(os::link_status({folder, "link"}).value().modified.tv_sec == 7);

  const bool keeps_reason = !os::status(os::open({folder, "link"}, Open::no_follow)) && errno == ELOOP;
  CHECK(keeps_reason);
  const bool refuses_no_folder = !os::open({Fd(), "."}) && errno == EBADF;
  CHECK(refuses_no_folder);
}

TEST_CASE("A lock keeps out other open files until it is released") {
  const support::TempDir folder;
  const Fd first = os::open(folder / "lock", Open::read_write | Open::create);
  const Fd second = os::open(folder / "lock", Open::read_write);
  REQUIRE(os::try_lock(first, os::Lock::shared));
  CHECK(!os::try_lock(second));
  std::stop_source source;
  source.request_stop();
  const auto wait = [&] {
    return os::wait_for_lock([&] { return os::try_lock(second); }, pd::Duration(1), source.get_token());
  };
  CHECK_THROWS_AS(wait(), pd::CancelledError);
  os::unlock(first);
  CHECK(wait());

  REQUIRE(os::try_lock_byte(first, 7, os::Lock::shared));
  CHECK(os::is_byte_locked(second, 7).value());
  CHECK(!os::is_byte_locked(second, 8).value());
  CHECK(!os::try_lock_byte(second, 7, os::Lock::exclusive));
  os::unlock_byte(first, 7);
  CHECK(os::try_lock_byte(second, 7, os::Lock::exclusive));
}

TEST_CASE("An event is ready from being set until it is cleared") {
  const Fd event = os::make_event();
  std::array items{os::PollItem{}, os::PollItem{event.get()}};
  CHECK(os::poll(items, 0) == os::Polled::timed_out);
  os::set_event(event);
  CHECK(os::poll(items, 0) == os::Polled::ready);
  CHECK(!items[0].ready);
  CHECK(items[1].ready);
  os::clear_event(event);
  CHECK(os::poll(items, 0) == os::Polled::timed_out);
}

TEST_CASE("Sending pieces goes on from any byte") {
  const auto [near, far] = os::make_socket_pair();
  const std::array<std::string_view, 4> pieces{"ab", "", "cde", "f"};
  for (std::size_t skipped = 0; skipped < 6; ++skipped) {
    REQUIRE(os::send(near.get(), pieces, skipped).value() == 6 - skipped);
    std::string got(8, '\0');
    got.resize(os::receive(far.get(), got).value());
    CHECK(got == std::string("abcdef").substr(skipped));
  }
}

}  // namespace system_calls_test
