// The data of Connect, Identify and the logs. Fields have the specification's short names.
// Linux's names are in include/linux/nvme.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "manaq/nvmf.hpp"

namespace manaq::nvmf {

template <std::size_t Bytes>
using Text = std::array<char, Bytes>;
template <std::size_t Bytes>
using Unused = std::array<std::uint8_t, Bytes>;

inline constexpr std::uint32_t kIdentifyBytes = 4096;

// Linux: struct nvmf_connect_data.
struct ConnectData {
  Uuid hostid;
  std::uint16_t cntlid;
  Unused<238> unused18;
  Text<256> subnqn;
  Text<256> hostnqn;
  Unused<256> unused768;
};
static_assert(sizeof(ConnectData) == 1024 && offsetof(ConnectData, subnqn) == 256);

// Linux: struct nvme_id_ctrl.
struct ControllerPage {
  static constexpr std::uint32_t kDataInCapsule = 1U << 20;  // of sgls
  static constexpr Text<16> kMark{"manaq cache id"};

  Unused<4> unused0;
  Text<20> sn;
  Text<40> mn;
  Text<8> fr;
  Unused<4> unused72;
  std::uint8_t cmic;
  std::uint8_t mdts;
  std::uint16_t cntlid;
  std::uint32_t ver;
  Unused<8> unused84;
  std::uint32_t oaes;
  std::uint32_t ctratt;
  Unused<11> unused100;
  std::uint8_t cntrltype;
  Unused<146> unused112;
  std::uint8_t acl;
  std::uint8_t aerl;
  std::uint8_t frmw;
  std::uint8_t lpa;
  Unused<58> unused262;
  std::uint16_t kas;
  Unused<190> unused322;
  std::uint8_t sqes;
  std::uint8_t cqes;
  std::uint16_t maxcmd;
  std::uint32_t nn;
  std::uint16_t oncs;
  Unused<3> unused522;
  std::uint8_t vwc;
  Unused<10> unused526;
  std::uint32_t sgls;
  Unused<228> unused540;
  Text<256> subnqn;
  Unused<768> unused1024;
  std::uint32_t ioccsz;
  std::uint32_t iorcsz;
  std::uint16_t icdoff;
  std::uint8_t fcatt;
  std::uint8_t msdbd;
  Unused<1268> unused1804;
  // In the vendor's part. With the mark, `cache_id` stays the same for as long as the target has
  // all the writes that it has acknowledged.
  Text<16> mark;
  Uuid cache_id;
  Unused<992> unused3104;
};
static_assert(sizeof(ControllerPage) == kIdentifyBytes && offsetof(ControllerPage, cmic) == 76 &&
              offsetof(ControllerPage, cntrltype) == 111 && offsetof(ControllerPage, acl) == 258 &&
              offsetof(ControllerPage, kas) == 320 && offsetof(ControllerPage, vwc) == 525 &&
              offsetof(ControllerPage, sgls) == 536 && offsetof(ControllerPage, ioccsz) == 1792 &&
              offsetof(ControllerPage, mark) == 3072);

// Linux: struct nvme_id_ns.
struct NamespacePage {
  struct Format {
    std::uint16_t ms;
    std::uint8_t lbads;
    std::uint8_t rp;
  };

  std::uint64_t nsze;
  std::uint64_t ncap;
  std::uint64_t nuse;
  std::uint8_t nsfeat;
  std::uint8_t nlbaf;
  std::uint8_t flbas;
  Unused<3> unused27;
  std::uint8_t nmic;
  Unused<68> unused31;
  std::uint8_t nsattr;
  Unused<4> unused100;
  Uuid nguid;
  Unused<8> unused120;
  std::array<Format, 64> lbaf;
  Unused<3712> unused384;
};
static_assert(sizeof(NamespacePage) == kIdentifyBytes && offsetof(NamespacePage, nmic) == 30 &&
              offsetof(NamespacePage, nguid) == 104 && offsetof(NamespacePage, lbaf) == 128);

// Ascending, and ended by 0 unless it is full.
using NamespaceList = std::array<std::uint32_t, kIdentifyBytes / 4>;

// An entry of a namespace's list of names. Others than these two have other lengths.
// Linux: struct nvme_ns_id_desc, and the name that follows it.
struct NamespaceName {
  enum class Type : std::uint8_t { end = 0, nguid = 2, uuid = 3 };

  Type nidt;
  std::uint8_t nidl;
  Unused<2> unused2;
  Uuid nid;
};
static_assert(sizeof(NamespaceName) == 20);

// Linux: struct nvme_smart_log.
struct HealthLog {
  static constexpr std::uint64_t kUnitBytes = 512'000;
  static constexpr std::uint8_t kReliabilityDegraded = 1U << 2;  // of critical_warning
  struct Count {
    std::uint64_t low;
    std::uint64_t high;
  };

  std::uint8_t critical_warning;
  Unused<2> unused1;
  std::uint8_t avail_spare;
  Unused<28> unused4;
  Count data_units_read;
  Count data_units_written;
  Count host_reads;
  Count host_writes;
  Count ctrl_busy_time;  // in minutes
  Unused<48> unused112;
  Count media_errors;
  Count num_err_log_entries;
  Unused<320> unused192;
};
static_assert(sizeof(HealthLog) == 512 && offsetof(HealthLog, data_units_read) == 32 &&
              offsetof(HealthLog, media_errors) == 160);

// Linux: struct nvmf_disc_rsp_page_hdr.
struct DiscoveryHeader {
  std::uint64_t genctr;
  std::uint64_t numrec;
  std::uint16_t recfmt;
  Unused<1006> unused18;
};
static_assert(sizeof(DiscoveryHeader) == 1024);

// Linux: struct nvmf_disc_rsp_page_entry.
struct DiscoveryRecord {
  static constexpr std::uint8_t kRdma = 1;
  enum class Family : std::uint8_t { ipv4 = 1, ipv6 };
  enum class Kind : std::uint8_t { referral = 1, subsystem, this_service };

  std::uint8_t trtype;
  Family adrfam;
  Kind subtype;
  std::uint8_t treq;
  std::uint16_t portid;
  std::uint16_t cntlid;
  std::uint16_t asqsz;
  Unused<22> unused10;
  Text<32> trsvcid;
  Unused<192> unused64;
  Text<256> subnqn;
  Text<256> traddr;
  std::uint8_t qptype;
  std::uint8_t prtype;
  std::uint8_t cms;
  Unused<253> unused771;
};
static_assert(sizeof(DiscoveryRecord) == 1024 && offsetof(DiscoveryRecord, trsvcid) == 32 &&
              offsetof(DiscoveryRecord, subnqn) == 256 && offsetof(DiscoveryRecord, qptype) == 768);

}  // namespace manaq::nvmf
