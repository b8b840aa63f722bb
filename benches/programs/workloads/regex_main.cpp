// Serves requests that search a log with std::regex and tally the matches in ordered maps.
#include <map>
#include <regex>
#include <sstream>
#include <string>

#include "batches.h"

static const std::regex ENTRY(R"((GET|POST) (/[a-z]+)/(\d+) status=(\d{3}))");

extern "C" __attribute__((noinline)) long handle_request(int id) {
    std::ostringstream log;
    for (int i = 0; i < 100; i++) {
        log << "host-" << i % 7 << (i % 3 ? " GET /users/" : " POST /orders/") << id * 31 + i
            << " status=" << (i % 11 ? 200 : 503) << '\n';
    }
    const std::string text = log.str();
    std::map<std::string, std::map<int, long>> tally;
    for (std::sregex_iterator match(text.begin(), text.end(), ENTRY), end; match != end; ++match)
        tally[match->str(1) + match->str(2)][std::stoi(match->str(4))] += std::stol(match->str(3));
    long checksum = 0;
    for (const auto& route : tally)
        for (const auto& status : route.second) checksum += status.first * status.second % 1009;
    return checksum;
}

int main() {
    SERVE_BATCHES(handle_request(id))
    return 0;
}
