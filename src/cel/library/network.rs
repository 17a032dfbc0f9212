//! The IP and CIDR libraries.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Function, function, price, taking};
use crate::cel::meter::{Error, Result, failure};
use crate::cel::value::Val::{Bool, Cidr, Int, Ip, Str};

const TEST: &str = "ip.() bool";

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "ip",
        "(string) ip",
        price::scan,
        taking!([Str(text)] => Ip(address(text)?)),
    ),
    function(
        "isIP",
        "(string) bool",
        price::scan,
        taking!([Str(text)] => Bool(address(text).is_ok())),
    ),
    function(
        "ip.isCanonical",
        "(string) bool",
        price::scan_twice,
        taking!([Str(text)] => Bool(address(text)?.to_string() == **text)),
    ),
    function(
        "family",
        "ip.() int",
        price::unit,
        taking!([Ip(ip)] => Int(if ip.is_ipv4() { 4 } else { 6 })),
    ),
    function(
        "isUnspecified",
        TEST,
        price::unit,
        taking!([Ip(ip)] => Bool(ip.is_unspecified())),
    ),
    function(
        "isLoopback",
        TEST,
        price::unit,
        taking!([Ip(ip)] => Bool(ip.is_loopback())),
    ),
    function(
        "isLinkLocalMulticast",
        TEST,
        price::unit,
        taking!([Ip(ip)] => Bool(is_link_local_multicast(ip))),
    ),
    function(
        "isLinkLocalUnicast",
        TEST,
        price::unit,
        taking!([Ip(ip)] => Bool(is_link_local_unicast(ip))),
    ),
    function(
        "isGlobalUnicast",
        TEST,
        price::unit,
        taking!([Ip(ip)] => Bool(is_global_unicast(ip))),
    ),
    function(
        "cidr",
        "(string) cidr",
        price::scan,
        taking!([Str(text)] => Cidr(network(text)?)),
    ),
    function(
        "isCIDR",
        "(string) bool",
        price::scan,
        taking!([Str(text)] => Bool(network(text).is_ok())),
    ),
    function(
        "ip",
        "cidr.() ip",
        price::unit,
        taking!([Cidr(net)] => Ip(net.addr())),
    ),
    function(
        "masked",
        "cidr.() cidr",
        price::unit,
        taking!([Cidr(net)] => Cidr(net.trunc())),
    ),
    function(
        "prefixLength",
        "cidr.() int",
        price::unit,
        taking!([Cidr(net)] => Int(net.prefix_len().into())),
    ),
    function(
        "containsIP",
        "cidr.(T) bool for ip string",
        price::contains_address,
        taking!(
            [Cidr(net), Ip(ip)] => Bool(net.contains(ip)),
            [Cidr(net), Str(text)] => Bool(net.contains(&address(text).map_err(|_| Error::NoOverload)?)),
        ),
    ),
    function(
        "containsCIDR",
        "cidr.(T) bool for cidr string",
        price::contains_network,
        taking!(
            [Cidr(net), Cidr(inner)] => Bool(net.contains(inner)),
            [Cidr(net), Str(text)] => Bool(net.contains(&network(text)?)),
        ),
    ),
];

fn address(text: &str) -> Result<IpAddr> {
    let (plain, zone) = text.split_once('%').unwrap_or((text, ""));
    Err(failure(
        match text.parse().or_else(|_| plain.parse().map(IpAddr::V6)) {
            Ok(_) if !zone.is_empty() => {
                format!("IP address {text:?} with zone value is not allowed")
            }
            Ok(IpAddr::V6(ip)) if ip.to_ipv4_mapped().is_some() => {
                format!("IPv4-mapped IPv6 address {text:?} is not allowed")
            }
            Ok(ip) if plain == text => return Ok(ip),
            _ => format!(
                "IP Address {text:?} parse error during conversion from string: ParseAddr({text:?}): unable to parse IP"
            ),
        },
    ))
}

fn network(text: &str) -> Result<IpNet> {
    let refusal = |why: &str| {
        let lead = "network address parse error during conversion from string";
        failure(format!(
            "{lead}: {lead}: netip.ParsePrefix({text:?}): {why}"
        ))
    };
    let (ip, bits) = text.rsplit_once('/').ok_or_else(|| refusal("no '/'"))?;
    let ip = address(ip).map_err(|_| refusal(&format!("ParseAddr({ip:?}): unable to parse IP")))?;
    let length = bits
        .parse::<u8>()
        .ok()
        .filter(|length| length.to_string() == bits);
    let length = length.ok_or_else(|| refusal(&format!("bad bits after slash: {bits:?}")))?;
    IpNet::new(ip, length).map_err(|_| refusal("prefix length out of range"))
}

fn is_link_local_multicast(ip: &IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.octets().starts_with(&[224, 0, 0]),
        IpAddr::V6(ip) => ip.segments()[0] & 0xff0f == 0xff02,
    }
}

fn is_link_local_unicast(ip: &IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// Private addresses count as global.
fn is_global_unicast(ip: &IpAddr) -> bool {
    let is_broadcast = matches!(ip, IpAddr::V4(ip) if ip.is_broadcast());
    !(is_broadcast
        || ip.is_unspecified()
        || ip.is_loopback()
        || ip.is_multicast()
        || is_link_local_unicast(ip))
}
