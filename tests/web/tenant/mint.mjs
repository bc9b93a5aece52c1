// Prints the address of a wallet, and a token for each set of claims in the JSON argument.
import { JwtTokenManager } from "@akashnetwork/chain-sdk";
import { Secp256k1HdWallet } from "@cosmjs/amino";

const mnemonic = process.argv[3] || (await Secp256k1HdWallet.generate(12)).mnemonic;
const wallet = await Secp256k1HdWallet.fromMnemonic(mnemonic, { prefix: "akash" });
const [{ address }] = await wallet.getAccounts();
const manager = new JwtTokenManager(wallet);
const tokens = await Promise.all(
  JSON.parse(process.argv[2]).map((claims) =>
    manager.generateToken({ iss: address, version: "v1", ...claims }),
  ),
);
console.log(JSON.stringify({ address, tokens }));
