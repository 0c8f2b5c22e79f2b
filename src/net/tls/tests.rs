//! Handshakes between the acceptor and real rustls peers.
