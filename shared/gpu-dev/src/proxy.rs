//! The host name that tells berth's `gpu-dev-ssh-proxy` where to connect, so that it needs no
//! credentials.

use std::net::{IpAddr, SocketAddr};

use berth_core::reservation::Endpoint;

/// It can never resolve. The stock proxy refuses it, and so dials nobody.
const DOMAIN: &str = ".berth.invalid";

/// `10-0-3-17.p2222.berth.invalid`. An endpoint that is not an IP address has none.
pub fn host_name(Endpoint { address, port }: &Endpoint) -> Option<String> {
    let label = match address.parse().ok()? {
        IpAddr::V4(address) => address.to_string().replace('.', "-"),
        IpAddr::V6(address) => format!("v{:032x}", address.to_bits()),
    };
    Some(format!("{label}.p{port}{DOMAIN}"))
}

/// The reverse.
pub fn address(host_name: &str) -> Option<SocketAddr> {
    let (label, port) = host_name.strip_suffix(DOMAIN)?.split_once(".p")?;
    let address = match label.strip_prefix('v') {
        Some(digits) => IpAddr::V6(u128::from_str_radix(digits, 16).ok()?.into()),
        None => IpAddr::V4(label.replace('-', ".").parse().ok()?),
    };
    Some(SocketAddr::new(address, port.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_makes_a_name_and_comes_back_from_one() {
        let name = |address: &str| {
            host_name(&Endpoint {
                address: address.into(),
                port: 2222,
            })
        };
        for ip in ["10.0.3.17", "2600:1f16::7"] {
            assert_eq!(
                address(&name(ip).unwrap()),
                Some(SocketAddr::new(ip.parse().unwrap(), 2222))
            );
        }
        assert_eq!(name("pod.devservers.io"), None);
        assert_eq!(
            ["pod.devservers.io", "$(id).p22.berth.invalid"].map(address),
            [None; 2]
        );
    }
}
