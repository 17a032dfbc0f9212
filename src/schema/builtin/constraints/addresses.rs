//! IP addresses and ranges. The older fields accept forms that the newer ones refuse, and warn of them.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

const NO_ADDRESS: &str = "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)";
const NO_RANGE: &str = "must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)";
const WILL_FAIL: &str = "will be considered invalid in a future Kubernetes release";

/// Takes leading zeros, and reads an IPv4 address that is mapped into IPv6 as IPv4.
fn parse_ip(text: &str) -> Option<IpAddr> {
    if text.contains(':') {
        return text.parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
    }
    let octet = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
    let octets: Vec<u8> = text.splitn(5, '.').map(octet).collect::<Option<_>>()?;
    Some(Ipv4Addr::from(<[u8; 4]>::try_from(octets).ok()?).into())
}

fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let length = length.parse().ok().filter(|_| !length.starts_with('+'))?;
    IpNet::new(parse_ip(address)?, length).ok()
}

pub(super) fn ip(text: &str) -> Option<String> {
    parse_ip(text).is_none().then(|| NO_ADDRESS.to_owned())
}

pub(super) fn cidr(text: &str) -> Option<String> {
    parse_cidr(text).is_none().then(|| NO_RANGE.to_owned())
}

/// Refuses the forms that programs read differently. A text that is no address at all is left to `ip`.
pub(super) fn strict_ip(text: &str) -> Option<String> {
    let address = parse_ip(text)?;
    let why = match text.parse::<IpAddr>() {
        Err(_) => "must not have leading 0s",
        Ok(written) if written != address => "must not be an IPv4-mapped IPv6 address",
        Ok(_) => return None,
    };
    Some(why.to_owned())
}

pub(super) fn strict_cidr(text: &str) -> Option<String> {
    let range = parse_cidr(text)?;
    let (address, length) = text.split_once('/')?;
    let why = if address.parse::<IpAddr>().is_err() || length != range.prefix_len().to_string() {
        "must not have leading 0s in IP or prefix length"
    } else if range != range.trunc() {
        "must not have bits set beyond the prefix length"
    } else {
        return strict_ip(address);
    };
    Some(why.to_owned())
}

/// An address that can be reached from another host.
pub(super) fn routable_ip(text: &str) -> Option<String> {
    let Some(address) = parse_ip(text) else {
        return Some("must be a valid IP address".to_owned());
    };
    let (is_link_local, is_local_multicast) = match address {
        IpAddr::V4(v4) => (v4.is_link_local(), v4.octets().starts_with(&[224, 0, 0])),
        IpAddr::V6(v6) => (
            v6.is_unicast_link_local(),
            v6.segments()[0] & 0xff0f == 0xff02,
        ),
    };
    let place = match address {
        _ if address.is_unspecified() => return Some(format!("may not be unspecified ({text})")),
        _ if address.is_loopback() => "loopback range (127.0.0.0/8, ::1/128)",
        _ if is_link_local => "link-local range (169.254.0.0/16, fe80::/10)",
        _ if is_local_multicast => "link-local multicast range (224.0.0.0/24, ff02::/10)",
        _ => return None,
    };
    Some(format!("may not be in the {place}"))
}

pub(super) fn canonical_ip(text: &str) -> Option<String> {
    parse_ip(text).map_or_else(
        || ip(text),
        |address| unless_canonical(text, &address.to_string()),
    )
}

/// An address with the length of its network's prefix.
pub(super) fn canonical_interface(text: &str) -> Option<String> {
    let no_address = "must be a valid address in CIDR form, (e.g. 10.9.8.7/24 or 2001:db8::1/64)";
    parse_cidr(text).map_or_else(
        || Some(no_address.to_owned()),
        |range| unless_canonical(text, &range.to_string()),
    )
}

pub(super) fn canonical_cidr(text: &str) -> Option<String> {
    match parse_cidr(text) {
        None => cidr(text),
        Some(range) if range != range.trunc() => {
            Some("must not have bits set beyond the prefix length".to_owned())
        }
        Some(range) => unless_canonical(text, &range.to_string()),
    }
}

fn unless_canonical(text: &str, canonical: &str) -> Option<String> {
    if text == canonical {
        return None;
    }
    if text
        .split(['.', '/'])
        .any(|part| part.len() > 1 && part.starts_with('0'))
    {
        return Some("must not have leading 0s in IP or prefix length".to_owned());
    }
    Some(format!("must be in canonical form ({canonical:?})"))
}

pub(super) fn ip_advice(text: &str) -> Option<String> {
    let address = parse_ip(text).filter(|address| address.to_string() != text)?;
    Some(match address {
        IpAddr::V4(_) => format!("non-standard IP address {text:?} {WILL_FAIL}: use \"{address}\""),
        IpAddr::V6(_) => {
            format!("IPv6 address {text:?} should be in RFC 5952 canonical format (\"{address}\")")
        }
    })
}

pub(super) fn cidr_advice(text: &str) -> Option<String> {
    let range = parse_cidr(text)?;
    let (network, address, bits) = (range.trunc(), range.addr(), range.max_prefix_len());
    Some(match range {
        _ if range != network => {
            format!(
                "CIDR value {text:?} is ambiguous in this context (should be \"{network}\" or \"{address}/{bits}\"?)"
            )
        }
        _ if range.to_string() == text => return None,
        IpNet::V4(_) => format!("non-standard CIDR value {text:?} {WILL_FAIL}: use \"{range}\""),
        IpNet::V6(_) => {
            format!("IPv6 CIDR value {text:?} should be in RFC 5952 canonical format (\"{range}\")")
        }
    })
}
