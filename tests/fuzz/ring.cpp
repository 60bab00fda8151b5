// A ring of the local link whose memory the other end changes at any time.
#include "softnic/link/ring.hpp"

#include <algorithm>
#include <vector>

#include "fuzz/target.hpp"

namespace manaq::fuzz {
namespace {

namespace layout = softnic::ring;

class Ring final : public Target {
 public:
  void run(Input& input) override {
    std::ranges::fill(memory_, std::byte{0});
    softnic::RingWriter writer(memory_.data());
    softnic::RingReader reader(memory_.data());
    std::vector<std::size_t> records{0};  // where the harm is most likely to tell
    while (!input.empty()) {
      switch (input.below(6)) {
        case 0: writer.commit(); break;
        case 1: read(reader, 1 + input.below(64)); break;
        case 2:
          input.damage(std::span(memory_).subspan(records[input.below(records.size())], 8));
          break;
        case 3: writer.resize(layout::kSmallBytes << input.below(7)); break;
        default: write(writer, input.below(9019), 1 + input.below(40), records);
      }
    }
  }

 private:
  void require_inside(std::span<const std::byte> bytes) const {
    ensure(bytes.data() >= &memory_[kPageBytes] &&
               bytes.data() + bytes.size() + layout::kLine <= memory_.data() + memory_.size(),
           "a frame, and the line behind it, lie among the records");
  }

  void write(softnic::RingWriter& writer, std::uint32_t bytes, std::uint32_t count,
             std::vector<std::size_t>& records) {
    for (std::byte* place = nullptr; count != 0 && (place = writer.reserve(bytes)) != nullptr;
         --count) {
      require_inside({place, bytes});
      std::fill_n(place, bytes, std::byte{1});  // which looks like a record of some lap
      writer.push(bytes, false);
      records.push_back(static_cast<std::size_t>(place - memory_.data()) - layout::kHeaderBytes);
    }
  }

  void read(softnic::RingReader& reader, std::uint32_t count) const {
    softnic::RingReader::Headers headers{};
    for (softnic::RxFrame frame{}; count != 0 && reader.peek(headers, frame); --count) {
      require_inside(frame.bytes);
      reader.pop(frame);
    }
    reader.release();
    ensure(!reader.is_broken() || !reader.is_ready(), "a broken ring is left alone");
  }

  std::vector<std::byte> memory_{layout::kMappedBytes};
};

}  // namespace

std::unique_ptr<Target> ring() { return std::make_unique<Ring>(); }

}  // namespace manaq::fuzz
