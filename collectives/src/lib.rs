//! Collective operations on cached trees and groups.
