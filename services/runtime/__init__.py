"""What every service needs: logging, requests, a replica of the state, failover and its folder."""
