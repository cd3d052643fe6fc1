//! Single behaviours at the edges of the contract.
