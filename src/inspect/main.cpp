// bufmap-inspect: describes a live segment through a read-only mapping.
#include <CLI/CLI.hpp>

#include <cerrno>
#include <cstring>
#include <iostream>

#include "inspect/report.hpp"

namespace bufmap::inspect {
namespace {

constexpr int kDamaged = 1, kNotInspected = 2;

int fail(const std::string& subject, Status status) {
  const char* cause = status == Status::system ? std::strerror(errno) : message(status);
  std::cerr << "bufmap-inspect: " << subject << ": " << cause << '\n';
  const bool damaged =
      status == Status::corrupt || status == Status::truncated || status == Status::client_died;
  return damaged ? kDamaged : kNotInspected;
}

int run(int argc, char** argv) {
  CLI::App app(
      "Prints a segment's regions, clients, statistics and invariant checks, and changes "
      "nothing.",
      "bufmap-inspect");
  std::string name;
  Request request;
  std::string& region = request.region;
  bool is_file = false;
  app.add_option("segment", name, "The segment's POSIX name, or with --file its path")->required();
  app.add_flag("-f,--file", is_file, "The segment is backed by a file");
  app.add_option("-r,--region", region, "Describe only this region");
  app.add_flag("-p,--pages", request.pages, "List the pages that each buffer pool has cached");
  app.set_version_flag("--version", BUFMAP_INSPECT_VERSION);
  app.footer(
      "Exit status: 0 if all is well, 1 if something is damaged, 2 if it could not be read.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kNotInspected;
  }

  const Result<Segment> segment =
      Segment::open(is_file ? SegmentName::file(name.c_str()) : SegmentName::posix(name.c_str()),
                    {.read_only = true, .timeout = std::chrono::seconds(1)});
  if (!segment) {
    const bool is_path = !is_file && name.find('/', 1) != name.npos;
    return fail(is_path ? name + " (a path needs --file)" : name, segment.status());
  }
  const Status status = report(*segment, request, std::cout);
  if (!std::cout.flush()) {
    return fail("standard output", Status::system);
  }
  return status == Status::ok ? 0 : fail(region.empty() ? name : "region " + region, status);
}

}  // namespace
}  // namespace bufmap::inspect

int main(int argc, char** argv) {
  try {
    return bufmap::inspect::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "bufmap-inspect: " << error.what() << '\n';
    return bufmap::inspect::kNotInspected;
  }
}
